# frozen_string_literal: true

# Profiles and labels from inside a Ruby program. `require "stackprof"` adds stackprof's interface.
module Softstep
  # The agent that `softstep library stackprof` put beside this file, or else the gem's.
  def self.agent_path
    beside = File.join(__dir__, "softstep", "libsoftstep.so")
    return beside if File.exist?(beside)

    packed = File.expand_path("../libexec/softstep", __dir__)
    # A thread of its own keeps the program's `$?`.
    path = Thread.new do
      Thread.current.report_on_exception = false
      IO.popen([File.executable?(packed) ? packed : "softstep", "library", "c"], &:read).chomp
    end.value
    path.empty? ? raise(LoadError, "softstep could not write its library; set TMPDIR") : path
  rescue Errno::ENOENT
    raise LoadError, "this gem was built without the softstep command; put that on PATH"
  end
  private_class_method :agent_path

  require agent_path
  unless const_defined?(:Native, false)
    raise LoadError, "softstep needs CRuby 3.1 to 4.0, and this is #{RUBY_ENGINE} #{RUBY_VERSION}"
  end

  # Labels the calling fiber's samples, in every profile, while the block runs. The labels of a thread's
  # first fiber hold for all of its fibers.
  def self.label(key, value)
    key = key.to_s
    labels = Thread.current[:softstep_labels] ||= {}
    before = labels[key]
    Native.set_label(key, value.to_s)
    begin
      labels[key] = value.to_s
      yield
    ensure
      Native.set_label(key, labels[key] = before)
    end
  end

  autoload :Middleware, File.join(__dir__, "softstep", "middleware.rb")
end

require_relative "softstep/session"

# frozen_string_literal: true

# Profiles a whole script, as `stackprof run` asks through the environment.

require "tmpdir"
require_relative "../stackprof"

out = ENV.fetch("STACKPROF_OUT") { File.join(Dir.tmpdir, "stackprof-#{Random.urandom(4).unpack1('H*')}.dump") }
first_pid = Process.pid
StackProf.start(mode: ENV["STACKPROF_MODE"]&.to_sym, interval: ENV["STACKPROF_INTERVAL"]&.then { Integer(_1) },
                raw: ENV.key?("STACKPROF_RAW"), ignore_gc: ENV.key?("STACKPROF_IGNORE_GC"))

at_exit do
  path = Process.pid == first_pid ? out : "#{out}.#{Process.pid}"
  warn "StackProf results dumped at: #{path}" if StackProf.stop && StackProf.results(path)
end

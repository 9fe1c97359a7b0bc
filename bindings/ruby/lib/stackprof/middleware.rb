# frozen_string_literal: true

require "fileutils"
require_relative "../stackprof"

module StackProf
  # stackprof's Rack middleware. Requests may overlap: each is sampled on its own thread, and all
  # add up until they are saved.
  class Middleware
    class << self
      attr_accessor :enabled, :mode, :interval, :raw, :path, :metadata

      def enabled?(env)
        enabled.respond_to?(:call) ? enabled.call(env) : enabled
      end

      # Writes what has been gathered, and gives the file's base name.
      def save
        results = StackProf.results or return
        name = "stackprof-#{results[:mode]}-#{Process.pid}-#{Time.now.to_i}.dump"
        file = path.end_with?("/") ? path + name : path
        FileUtils.mkdir_p(File.dirname(file))
        File.binwrite(file, Marshal.dump(results))
        File.basename(file)
      end
    end

    DEFAULTS = { enabled: nil, mode: :cpu, interval: 1000, raw: false, metadata: {} }.freeze

    def initialize(app, options = {})
      @app = app
      @save_every = options[:save_every]
      @requests = 0
      @extra = { threads: :current }.merge(options.slice(:threads, :gvl_wait, :ignore_gc))
      DEFAULTS.each { |name, default| Middleware.public_send("#{name}=", options[name] || default) }
      Middleware.path = options[:path].to_s.empty? ? "tmp/" : options[:path].to_s
      at_exit { Middleware.save } if options[:save_at_exit]
    end

    def call(env)
      session = start if Middleware.enabled?(env)
      @app.call(env)
    ensure
      finish(session) if session
    end

    private

    def start
      options = %i[mode interval raw metadata].to_h { [_1, Middleware.public_send(_1)] }
      Softstep::Session.try_start(Softstep::Options.new(options.merge(@extra)))
    end

    def finish(session)
      tally = session.try_stop or return
      StackProf.send(:keep, Middleware, tally)
      Middleware.save if @save_every && ((@requests += 1) % @save_every).zero?
    end
  end
end

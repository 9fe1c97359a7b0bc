# frozen_string_literal: true

require "fileutils"
require_relative "../softstep"

module Softstep
  # Rack middleware that labels every request's samples with its route, and profiles the requests
  # that `enabled` chooses, each into a stackprof dump of its own.
  class Middleware
    HEADER = "x-softstep-profile"
    MAX_ROUTE_BYTES = 200
    # A part of a path that is a number, a UUID or the like would make every route different.
    IDENTIFIER = %r{(?<=/)(\d+|[\h-]{16,})(?=/|\z)}
    ROUTE = lambda { |env|
      "#{env['REQUEST_METHOD']} #{"#{env['SCRIPT_NAME']}#{env['PATH_INFO']}".b.gsub(IDENTIFIER, ':id')}"
    }

    # The other options are those of `StackProf.run`.
    def initialize(app, options = {})
      @app = app
      @enabled = options[:enabled]
      @route = options.fetch(:route, ROUTE)
      @folder = File.expand_path(options.fetch(:path, "tmp/profiles"))
      @options = { mode: :wall, raw: true, gvl_wait: :frame, threads: :current }.merge(options)
      Options.new(@options)
    end

    def call(env)
      route = @route.call(env).to_s.b.delete("\0").byteslice(0,
                                                             MAX_ROUTE_BYTES).force_encoding(Encoding::UTF_8).scrub("?")
      Softstep.label(:route, route) { chosen?(env) ? profile(env, route) : @app.call(env) }
    end

    private

    def chosen?(env)
      @enabled.respond_to?(:call) ? @enabled.call(env) : @enabled
    end

    def profile(env, route)
      metadata = { **@options.fetch(:metadata, {}), route: }
      session = Session.try_start(Options.new(@options.merge(metadata:))) or return @app.call(env)
      begin
        status, headers, body = @app.call(env)
      ensure
        name = session.try_stop&.then { save(_1.results, route) }
      end
      [status, name ? headers.merge(HEADER => name) : headers, body]
    end

    def save(results, route)
      words = [Time.now.utc.strftime("%Y%m%dT%H%M%S"), *route.scan(/[A-Za-z0-9]+/).first(8).map { _1[0, 20] }]
      name = "#{[*words, Process.pid, Random.urandom(4).unpack1('H*')].join('-')}.dump"
      FileUtils.mkdir_p(@folder)
      File.binwrite(File.join(@folder, name), Marshal.dump(results))
      name
    rescue SystemCallError => e
      warn "warning: softstep cannot save a request's profile: #{e.message}"
    end
  end
end

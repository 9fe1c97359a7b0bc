# frozen_string_literal: true

require_relative "options"
require_relative "tally"

module Softstep
  # Another thread has the only profile of its kind.
  class Busy < StandardError; end

  # One profile, from its start to its stop.
  class Session
    # The sessions that are running. The GVL guards it, since a trap handler may not take a mutex.
    RUNNING = {}.compare_by_identity

    attr_reader :options, :thread

    def self.start(options)
      { object: Allocations, custom: Custom }.fetch(options.mode, Timed).new(options)
    end

    # For a request, which must be served even if it cannot be profiled.
    def self.try_start(options)
      start(options)
    rescue SystemCallError, Busy => e
      warn "warning: #{e.message}"
    end

    # Only the forking thread goes on in a child, and it starts from nothing.
    def self.after_fork
      RUNNING.delete_if { |session, _| session.options.threads == :current && session.thread != Thread.current }
      RUNNING.delete_if do |session, _|
        session.restart
        false
      rescue SystemCallError => e
        warn "warning: #{e.message}"
        true
      end
    end

    def initialize(options)
      @options = options
      @thread = Thread.current
      restart
      RUNNING[self] = true
    end

    def running?
      RUNNING.key?(self)
    end

    def restart
      @tally = Tally.new(options, now_us)
      begin_sampling
    end

    # Ends it if it is running, and gives its tally.
    def stop
      end_sampling if RUNNING.delete(self)
      @tally
    end

    def try_stop
      stop
    rescue SystemCallError => e
      warn "warning: #{e.message}"
    end

    # Counts the caller's stack once.
    def sample
      @tally.add(@tally.stack(Native.stack.reverse.map { described(_1) }), 1, [now_us])
    end

    private

    def now_us
      Process.clock_gettime(Process::CLOCK_MONOTONIC, :microsecond)
    end

    def described((name, file, first_line, line))
      [name, file || OwnFrames::NO_FILE, first_line, line]
    end

    # Samples are taken by `sample` alone.
    class Custom < Session
      private

      def begin_sampling; end

      def end_sampling; end
    end

    # CPU or wall time. The agent samples, and the recorder writes a dump into a private folder.
    class Timed < Session
      private

      def begin_sampling
        close_abandoned
        @folder = File.join(ENV.fetch("TMPDIR", "/tmp"), "softstep-#{Random.urandom(8).unpack1('H*')}")
        Dir.mkdir(@folder, 0o700)
        open_scope
        @began_us = now_us
      end

      def open_scope
        @scope = Native.open_scope(path, *scope_options)
        @thread_ids = Native.thread_ids
      rescue SystemCallError
        Dir.rmdir(@folder)
        raise
      end

      # The period in nanoseconds, whether it is of wall time and of this thread alone, and the style.
      def scope_options
        [options.interval * 1000, options.mode == :wall, own_thread?, ""]
      end

      def own_thread?
        options.threads == :current
      end

      def end_sampling
        room = (now_us - @began_us).fdiv(options.interval).round if own_thread?
        close
        # The folder is this user's alone, so the file is the recorder's.
        @tally.add_dump(Marshal.load(File.binread(path)), room) # rubocop:disable Security/MarshalLoad
      ensure
        Dir.each_child(@folder) { File.delete(File.join(@folder, _1)) }
        Dir.rmdir(@folder)
      end

      def path
        File.join(@folder, "dump")
      end

      def close
        return Native.close_scope(@scope) if !own_thread? || thread == Thread.current

        Native.close_foreign_scope(@scope, *@thread_ids)
        thread.thread_variable_set(:softstep_abandoned, [*thread.thread_variable_get(:softstep_abandoned), @scope])
      end

      # A scope that another thread has ended keeps its place until its own thread closes it.
      def close_abandoned
        scopes = Thread.current.thread_variable_get(:softstep_abandoned) or return
        Native.close_scope(scopes.pop) until scopes.empty?
      rescue Errno::EINVAL
        retry # it was the parent process's
      end
    end

    # Every so many allocations, on any thread. They reach the dump as the samples of time do.
    class Allocations < Timed
      # A scope must have a period, though this one keeps no time.
      PERIOD_NS = 1_000_000_000

      def initialize(options)
        raise Busy, "only one :object profile can run at a time" if RUNNING.keys.any?(Allocations)

        super
      end

      private

      def begin_sampling
        super
        Native.count_objects(options.interval)
      rescue Errno::ENOTSUP
        end_sampling if @began_us
        raise
      end

      def scope_options
        [PERIOD_NS, false, own_thread?, options.raw ? "raw objects" : "objects"]
      end

      def own_thread?
        false
      end

      def end_sampling
        Native.count_objects(0)
        super
      end
    end

    # Carries sessions into a child. `system` and `spawn` do not come this way.
    module Forking
      def _fork
        super.tap { Session.after_fork if _1.zero? }
      end

      def daemon(...)
        super.tap { Session.after_fork }
      end
    end

    Process.singleton_class.prepend(Forking)
    at_exit { RUNNING.dup.each_key(&:stop) }
  end
end

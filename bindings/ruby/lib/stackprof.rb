# frozen_string_literal: true

require_relative "softstep"

# stackprof's interface. Each thread may have a profile of its own; a thread that has none acts on
# another's, as it would on stackprof's only one.
module StackProf
  VERSION = "0.2.27"

  # Reports are the real gem's.
  autoload :Report, "stackprof/report"
  autoload :Middleware, File.join(__dir__, "stackprof", "middleware.rb")

  @sessions = {}.compare_by_identity
  @tallies = {}.compare_by_identity
  # The process in which `run` began each of its sessions.
  @run_pids = {}.compare_by_identity
  @pid = Process.pid

  class << self
    def run(options = {})
      raise LocalJumpError, "no block given" unless block_given?

      begin_run(options)
      begin
        yield
      ensure
        end_run
      end
      results
    end

    def start(options = {})
      remove(Thread.current) if inherited_run?(sessions[Thread.current])
      return false if sessions.key?(Thread.current)

      sessions[Thread.current] = Softstep::Session.start(Softstep::Options.new(options))
      true
    rescue Softstep::Busy
      false
    end

    def stop
      finish(nearest_owner)
    end

    def running?
      !sessions.values.all? { inherited_run?(_1) }
    end

    def sample
      session = sessions[nearest_owner] or return false
      session.sample
      true
    end

    def results(out = nil)
      return if sessions.key?(Thread.current)

      tally = tallies.delete(Thread.current) || tallies_of_others or return
      out ||= tally.options.out
      out ? write(tally.results, out) : tally.results
    end

    # Stacks are always read safely, so there is nothing to switch.
    def use_postponed_job!; end

    private

    # `run` calls only this library's own methods, so whatever else is beneath it is the block's.
    def begin_run(options)
      @run_pids[sessions[Thread.current]] = Process.pid if start(options)
    end

    def end_run
      finish(Thread.current)
    end

    # A child that is forked inside `run` goes on sampling for that call, but it has started nothing.
    def inherited_run?(session)
      @run_pids.fetch(session, Process.pid) != Process.pid
    end

    def remove(owner)
      session = sessions.delete(owner)
      @run_pids.delete(session)
      session&.stop
    end

    def nearest_owner
      sessions.key?(Thread.current) ? Thread.current : sessions.keys.last
    end

    def finish(owner)
      tally = remove(owner) or return false
      keep(owner, tally)
      true
    end

    def keep(owner, tally)
      earlier = tallies.delete(owner)
      earlier&.options = tally.options
      tallies[owner] = earlier ? earlier.merge(tally) : tally
    end

    def tallies_of_others
      (tallies.keys - sessions.keys).filter_map { tallies.delete(_1) }.reduce(:merge)
    end

    def write(results, out)
      file = out.respond_to?(:write) && !out.respond_to?(:to_path) ? out : IO.try_convert(out) || File.open(out, "wb")
      Marshal.dump(results, file)
      file.flush
    end

    def sessions
      forget_parent
      @sessions
    end

    def tallies
      forget_parent
      @tallies
    end

    def forget_parent
      return if @pid == Process.pid

      @pid = Process.pid
      @tallies.clear
      @sessions.select! { |_, session| session.running? }
      @sessions.transform_keys! { _1.alive? ? _1 : Thread.current }
    end
  end
end

# frozen_string_literal: true

# Profiles itself. Naming the gem does what a Gemfile would: it puts it before the real stackprof.
gem "softstep"
require "stackprof"

def cpu_seconds = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)

def burn
  goal = cpu_seconds + (1.0 / 3)
  100_000.times(&:itself) while cpu_seconds < goal
end

abort "this is another stackprof" unless defined?(Softstep)
StackProf.run(mode: :cpu, raw: true, out: "ruby.dump") { burn }

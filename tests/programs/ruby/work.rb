# frozen_string_literal: true

# What the other programs share: known amounts of CPU time, and telling the test the truth.

$stdout.sync = true

def cpu_ms = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :float_millisecond)
def wall_ms = Process.clock_gettime(Process::CLOCK_MONOTONIC, :float_millisecond)

# How long this thread has waited for a CPU, which on a busy machine is much.
def queued_ms = File.read("/proc/thread-self/schedstat").split[1].to_f / 1e6

# The CPU clock needs a system call, so it is read only once the time may be up.
def burn(millis)
  goal = cpu_ms + millis
  while (left = goal - cpu_ms).positive?
    due = wall_ms + left
    while wall_ms < due
      count = 0
      count += 1 while count < 20_000
    end
  end
end

def hog = loop { burn(10) }

def check(what, found, expected)
  abort "#{what}: #{found.inspect} is not #{expected.inspect}" unless expected === found # rubocop:disable Style/CaseEquality
end

def near(expected, percent) = (expected * (100 - percent) / 100.0)..(expected * (100 + percent) / 100.0)

def total(results, name) = results[:frames].values.select { _1[:name] == name }.sum { _1[:total_samples] }

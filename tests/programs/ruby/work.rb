# frozen_string_literal: true

# What the other programs share: known amounts of CPU time, and telling the test the truth.

$stdout.sync = true

def cpu_ms = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :float_millisecond)
def wall_ms = Process.clock_gettime(Process::CLOCK_MONOTONIC, :float_millisecond)

# The most that this thread can have waited for a CPU, which on a busy machine is much. Linux counts
# what a hypervisor takes away only for the whole machine, in hundredths of a second.
def queued_ms
  stolen_ms = File.read("/proc/stat").split[8].to_i * 10
  stolen_ms + (File.read("/proc/thread-self/schedstat").split[1].to_f / 1e6)
end

# An amount of the thread's CPU time. It treats a stall as `burn.h` does.
class Budget
  STALL_MS = 20
  AFTER_STALL_MS = 40
  OVERRUNS = ".overruns"

  def self.overrun_ms = File.exist?(OVERRUNS) ? File.readlines(OVERRUNS).sum(&:to_f) : 0

  def initialize(millis)
    @now = cpu_ms
    @goal = @asked_goal = @now + millis
  end

  def left_ms = @goal - @now

  def left?
    before = @now
    @now = cpu_ms
    work_on(@now - before) if @now - before > STALL_MS && @goal == @asked_goal
    @now < @goal
  end

  private

  def work_on(stall_ms)
    @goal = [@goal + stall_ms, @now + AFTER_STALL_MS].max
    File.write(OVERRUNS, "#{(@goal - @asked_goal).round(1)}\n", mode: "a") if File.exist?(OVERRUNS)
  end
end

# The CPU clock needs a system call, so the wall clock times each round.
def burn(millis)
  budget = Budget.new(millis)
  while budget.left?
    due = wall_ms + [budget.left_ms, Budget::STALL_MS / 2].min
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

# What a profile may show for work that was asked to take this long.
def burned(millis, percent) = near(millis, percent).begin..near(millis + Budget.overrun_ms, percent).end

def total(results, name) = results[:frames].values.select { _1[:name] == name }.sum { _1[:total_samples] }

# frozen_string_literal: true

# How long does one sample stop a Ruby program? Reads the clock under 30 distinct methods and
# records every gap. Gaps over 300 us are preemption, and are left out.
# Usage: pause.rb SECONDS INTERVAL_US [MODE], where a mode starts StackProf.

DEPTH = 30
SHORTEST_NS = 1000
LONGEST_NS = 300_000
SLACK_NS = 15_000
BEATS = [-1, 1].freeze

# The lengths of the gaps that have another a period before and after. Noise has not, except
# where it comes in bursts, so a burst counts as its longest gap.
def periodic(all, period_ns)
  gaps = all.slice_when { |(start, length), (following)| following > start + length + (2 * SLACK_NS) }
            .map { |burst| burst.max_by(&:last) }
  is_gap = ->(time) { gaps.bsearch { |start, _| start >= time - SLACK_NS }&.then { _1.first <= time + SLACK_NS } }
  gaps.filter_map { |start, length| length if BEATS.all? { is_gap[start + (_1 * period_ns)] } }.sort
end

def spin(budget_ns, gaps)
  last = Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond)
  while budget_ns > 0
    now = Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond)
    gap = now - last
    last = now
    next if gap > LONGEST_NS

    budget_ns -= gap
    gaps << (now - gap) << gap if gap > SHORTEST_NS
  end
end

DEPTH.times do |depth|
  callee = depth.zero? ? "spin" : "frame#{depth - 1}"
  Object.class_eval("def frame#{depth}(ns, gaps) = #{callee}(ns, gaps)", __FILE__, __LINE__)
end

seconds, interval, mode = ARGV
gaps = []
if mode
  require "stackprof"
  StackProf.start(mode: mode.to_sym, interval: Integer(interval), raw: true)
end
send("frame#{DEPTH - 1}", (Float(seconds) * 1e9).to_i, gaps)
StackProf.stop if mode

pauses = periodic(gaps.each_slice(2).to_a, Integer(interval) * 1000)
abort "too few pauses come at that interval" if pauses.size < Float(seconds) * 1e6 / Integer(interval) / 20
puts "pauses_per_s=#{pauses.size / Float(seconds)} median_us=#{pauses[pauses.size / 2] / 1e3} " \
     "p99_us=#{pauses[pauses.size * 99 / 100] / 1e3}"

# frozen_string_literal: true

# Builds small instances in batches, and drops them. It prints the CPU time of each.

Point = Struct.new(:x, :name)

def cpu_ns = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID, :nanosecond)

count = Integer(ARGV[0])
start_ns = cpu_ns
(count / 10_000).times { Array.new(10_000) { |x| Point.new(x, x.to_s) } }
puts "each_ns=#{(cpu_ns - start_ns).fdiv(count)}"

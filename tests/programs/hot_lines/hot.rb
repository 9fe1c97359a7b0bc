# frozen_string_literal: true

# Spends 200 ms of CPU time on one line and 400 ms on another, and prints what it measured.
# Then it spends 100 ms in a method that is called often enough for a JIT compiler to take it.

def cpu_ms = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :float_millisecond)

def work(value)
  start = cpu_ms
  while cpu_ms < start + 200
    left = 50_000
    value = ((value * value) + left) % 999_983 while (left -= 1) > 0 # first
  end
  middle = cpu_ms
  while cpu_ms < middle + 400
    500.times do |i|
      value = (value + i).pow(1 << 200, 1_000_003) # second
    end
  end
  puts "#{middle - start} #{cpu_ms - middle}"
end

def count_down(left)
  left -= 1 while left > 0
end

work(1)
finish = cpu_ms + 100
count_down(5000) while cpu_ms < finish

# frozen_string_literal: true

# Switches between a fiber and its resumer.

fiber = Fiber.new { loop { Fiber.yield } }
start = Process.clock_gettime(Process::CLOCK_MONOTONIC)
10_000_000.times { fiber.resume }
puts "loop_s=#{Process.clock_gettime(Process::CLOCK_MONOTONIC) - start}"

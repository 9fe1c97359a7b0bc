# frozen_string_literal: true

# Fibers that take turns, each under its own label. Prints each one's suspended time as timing.py does.

require "softstep"

def now_ms(clock = Process::CLOCK_MONOTONIC) = Process.clock_gettime(clock, :float_millisecond)

def spin(milliseconds)
  due = now_ms(Process::CLOCK_THREAD_CPUTIME_ID) + milliseconds
  2000.times { _1 * 2 } while now_ms(Process::CLOCK_THREAD_CPUTIME_ID) < due
end

def work_a = spin(10)
def work_b = spin(10)

NAPS = Hash.new(0)

def nap(name)
  start = now_ms
  Fiber.yield
  NAPS[name] += now_ms - start
end

def handle(name)
  Softstep.label("job", name) do
    15.times do
      yield
      nap(name)
    end
  end
end

def first = handle("a") { work_a }
def second = handle("b") { work_b }

fibers = [Fiber.new { first }, Fiber.new { second }]
while fibers.any?(&:alive?)
  fibers.each(&:resume)
  sleep 0.02
end
NAPS.each { |name, ms| puts "nap_#{name} #{ms} #{ms}" }

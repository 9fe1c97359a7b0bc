# frozen_string_literal: true

# Threads that sleep in several ways beside one that hogs the GVL. Each prints its time.

require_relative "work"

def timed(name)
  start = wall_ms
  yield
  puts "#{name} #{wall_ms - start}"
end

def in_sleep = timed(:in_sleep) { sleep 0.8 }
def in_queue(queue) = timed(:in_queue) { queue.pop }
def in_read(pipe) = timed(:in_read) { pipe.read(1) }
def in_turns = timed(:in_turns) { burn(400) }
def forever = sleep

# Keeps the GVL, which the woken thread has to wait for.
def wake(queue)
  queue << 1
  timed(:kept) { burn(90) }
end

queue = Queue.new
reader, writer = IO.pipe
idler = Thread.new { forever }
popper = Thread.new { in_queue(queue) }
sleepers = [Thread.new { in_sleep }, Thread.new { in_read(reader) }]
# Behind the hog, a thread could wait most of a second for its first turn.
Thread.pass until [idler, popper, *sleepers].all?(&:stop?)
hogger = Thread.new { hog }
in_turns
hogger.kill.join
writer.write("x")
sleepers.each(&:join)
GC.compact
wake(queue)
popper.join
Process.kill(:KILL, Process.pid)

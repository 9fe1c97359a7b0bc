# frozen_string_literal: true

# For each way to wait, the main thread waits in `on_KIND` while another takes its time in `for_KIND`.

SETTLE_SECONDS = 0.03
DELAY_MS = 200
HOG_MS = 600

def now_ms = Process.clock_gettime(Process::CLOCK_MONOTONIC, :float_millisecond)

def work_for(length_ms)
  start = now_ms
  1000.times { |number| number * number } while now_ms < start + length_ms
end

def timed(name, least_ms = DELAY_MS)
  start = now_ms
  yield
  puts "#{name} #{least_ms} #{now_ms - start}"
end

def later
  Thread.new do
    sleep SETTLE_SECONDS
    yield
  end
end

def for_mutex = sleep(DELAY_MS / 1000.0)
def for_queue = sleep(DELAY_MS / 1000.0)
def for_join = sleep(DELAY_MS / 1000.0)
def for_gvl = work_for(HOG_MS)
def on_mutex(mutex) = mutex.synchronize { nil }
def on_queue(queue) = queue.pop
def on_join(thread) = thread.join

def on_gvl(thread)
  sleep 0.001 while thread.alive?
end

mutex = Mutex.new
queue = Queue.new
Thread.new do
  mutex.synchronize do
    queue << :held
    sleep SETTLE_SECONDS
    for_mutex
  end
end
queue.pop
timed("mutex") { on_mutex(mutex) }
later { queue << for_queue }
timed("queue") { on_queue(queue) }
timed("join") { on_join(later { for_join }) }
timed("gvl", HOG_MS) { on_gvl(later { for_gvl }) }

# frozen_string_literal: true

# For each way to wait, the main thread waits in `on_KIND` while another works in `for_KIND`.

SETTLE_SECONDS = 0.03

def now_ms = Process.clock_gettime(Process::CLOCK_MONOTONIC, :float_millisecond)

def work_for(length_ms)
  start = now_ms
  1000.times { |number| number * number } while now_ms < start + length_ms
  @worked_ms = now_ms - start
end

def timed(name)
  start = now_ms
  yield
  puts "#{name} #{@worked_ms} #{now_ms - start}"
end

def later
  Thread.new do
    sleep SETTLE_SECONDS
    yield
  end
end

def for_mutex = work_for(200)
def for_queue = work_for(200)
def for_join = work_for(200)
def for_gvl = work_for(400)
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
timed('mutex') { on_mutex(mutex) }
later { queue << for_queue }
timed('queue') { on_queue(queue) }
timed('join') { on_join(later { for_join }) }
timed('gvl') { on_gvl(later { for_gvl }) }

# frozen_string_literal: true

# The counterpart of busy_site.py.
class BusySite
  LOG = File.open("requests", "a").tap { |file| file.sync = true }

  def call(_env)
    start = cpu_ns
    heavy
    middle = cpu_ns
    light
    LOG.write("#{Process.clock_gettime(Process::CLOCK_REALTIME, :nanosecond)} #{middle - start} #{cpu_ns - middle}\n")
    [200, { "content-length" => "4" }, ["done"]]
  end

  def cpu_ns = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :nanosecond)
  def x = 100.times { nil }
  def y = 100.times { nil }
  def a = x
  def b = y
  def heavy = 1500.times { a + b }
  def light = 1200.times { a + b }
end

run BusySite.new

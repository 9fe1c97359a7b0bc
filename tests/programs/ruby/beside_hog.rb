# frozen_string_literal: true

# Profiles one thread's wall time while another hogs the GVL.

require "stackprof"
require_relative "work"

def request = 3.times { [burn(130), sleep(0.02)] }

def profile(**options)
  before = after = nil
  # Reading this gives up the GVL, so it is done outside the profile.
  queued = queued_ms
  results = StackProf.run(mode: :wall, raw: true, **options) do
    before = [wall_ms, cpu_ms]
    request
    after = [wall_ms, cpu_ms]
  end
  check "the hog's samples", total(results, "Object#hog"), 0
  [results, *after.zip(before).map { |late, early| late - early }, queued_ms - queued]
end

Thread.new { hog }
Thread.new do
  results, elapsed = profile
  puts "total #{total(results, 'Object#request')} of #{elapsed.round} ms"
  check "the total", total(results, "Object#request"), near(elapsed, 10)
  check "the frame for waiting", total(results, "(waiting for the GVL)"), 0

  results, _, cpu, queued = profile(gvl_wait: :exclude)
  puts "work #{total(results, 'Object#burn')} of #{cpu.round} ms, and #{queued.round} ms queued"
  check "the work", total(results, "Object#burn"), (cpu * 0.85)..((cpu * 1.15) + queued)

  results, elapsed, cpu, queued = profile(gvl_wait: :frame)
  waited = elapsed - cpu - 60
  check "the wait", total(results, "(waiting for the GVL)"), ((waited * 0.85) - queued)..(waited * 1.15)
  File.binwrite("wall.dump", Marshal.dump(results))
end.join

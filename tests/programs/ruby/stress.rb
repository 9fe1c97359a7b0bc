# frozen_string_literal: true

# Short threads, and then code that comes and goes while every allocation compacts the heap.

require "stackprof"
require "zlib"
require_relative "work"

threads, rounds = ARGV.map { Integer(_1) }
StackProf.start(mode: :wall, threads: :all, interval: 100)
(threads / 10).times do
  Array.new(10) { Thread.new { Fiber.new { Array.new(300) { |size| -> { size } } }.resume } }.each(&:join)
end

text = Random.bytes(1 << 20)
# It works without the GVL while the heap moves. Zlib raises when it is ended in mid-stream.
Thread.new { loop { Zlib::Deflate.deflate(text) } }.report_on_exception = false
Thread.new { sleep }
GC.auto_compact = true
rounds.times do
  object = Class.new { class_eval("def run = [1, 2].map { _1.to_s }", __FILE__, __LINE__) }.new
  GC.stress = true
  object.run
  GC.stress = false
end
StackProf.stop
check "collections", StackProf.results[:gc_samples], (1..)

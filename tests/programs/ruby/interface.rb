# frozen_string_literal: true

# Holds the drop-in to stackprof's interface.

require "stackprof"
require_relative "work"

def first = burn(200)
def second = burn(200)
def allocate(count) = count.times { Object.new }
def mark = StackProf.sample

def refused
  yield
rescue ArgumentError
  :refused
end

check "at rest", [StackProf.running?, StackProf.stop, StackProf.sample, StackProf.results], [false, false, false, nil]
[{ mode: :gpu }, { interval: 0 }, { metadata: 1 }, { gvl_wait: true }].each do |options|
  check options, refused { StackProf.start(**options) }, :refused
end

check "starting", [StackProf.start(mode: :cpu), StackProf.start, StackProf.running?], [true, false, true]
Thread.new { first }.join
check "stopping", [StackProf.results, StackProf.stop], [nil, true]
StackProf.start(mode: :cpu, metadata: { at: Time.at(0), range: 1..2, by: "me" }, raw: false)
second
StackProf.stop
results = StackProf.results
check "both parts", total(results, "Object#first") + total(results, "Object#second"), burned(400, 10)
check "heading", results.values_at(:version, :mode, :interval, :raw), [1.2, :cpu, 1000, nil]
frame = results[:frames].values.find { _1[:name] == "Object#second" }
check "frame", [frame[:file], frame[:line], frame[:lines].keys], [File.expand_path(__FILE__), 9, [9]]
check "edge", results[:frames][frame[:edges].keys.first][:name], "Object#burn"
check "results are cleared", StackProf.results, nil
File.binwrite("flat.dump", Marshal.dump(results))

file = StackProf.run(mode: :cpu, interval: 2000, raw: true, aggregate: false, out: "cpu.dump") { first }
results = Marshal.load(File.binread(file.path)) # rubocop:disable Security/MarshalLoad
check "interval", 2 * total(results, "Object#first"), burned(200, 10)
check "times", results.values_at(:raw_sample_timestamps, :raw_timestamp_deltas).map(&:size), [results[:samples]] * 2
check "aggregate", results[:frames].values.filter_map { _1[:edges] || _1[:lines] }, []

collect = proc { cpu_ms.then { |start| GC.start while cpu_ms < start + 100 } }
results = StackProf.run(mode: :cpu, &collect)
check "collections", [results[:gc_samples] > 60, results[:frames][1][:name]], [true, "(garbage collection)"]
check "ignore_gc", StackProf.run(mode: :cpu, ignore_gc: true, &collect)[:gc_samples], 0

allocate(1)
check "objects", total(StackProf.run(mode: :object) { allocate(1000) }, "Object#allocate"), 1000..1005
many = StackProf.run(mode: :object) { Thread.new { allocate(200_000) }.join }
check "more objects than the spool holds", total(many, "Object#allocate"), 200_000..200_005
results = StackProf.run(mode: :object, interval: 10, raw: true) { [allocate(1000), GC.compact] }
check "every tenth object", total(results, "Object#allocate"), 100..101
results = StackProf.run(mode: :custom, raw: true) { 7.times { mark } }
leaf, caller = results[:frames].values
check "the leaf is first", leaf.values_at(:name, :file, :line, :samples), ["StackProf.sample", "<cfunc>", nil, 7]
check "then its caller", caller.values_at(:name, :samples, :lines), ["Object#mark", 0, { 11 => [7, 0] }]
check "run", results[:frames].values.find { _1[:name] == "StackProf.run" }.values_at(:file, :lines), ["<cfunc>", nil]
check "deltas", results[:raw_timestamp_deltas].count(&:positive?), 7
check "no raw samples", StackProf.run(mode: :custom, raw: true) { nil }.key?(:raw), false

stopped_us = Array.new(2) do
  StackProf.start(mode: :custom, raw: true)
  mark
  StackProf.stop
  (wall_ms * 1000).floor
end
times, deltas = StackProf.results.values_at(:raw_sample_timestamps, :raw_timestamp_deltas)
check "a pause is in no delta", times.last - deltas.last, (stopped_us.first..)

# A profile cannot hold more time than passed, although its start and stop may be sampled.
tally = Softstep::Tally.new(Softstep::Options.new({}), 0)
frames = { 1 => { name: "[no runtime frames]", file: "" }, 2 => { name: "work", file: "a.rb" } }
tally.add_dump({ frames:, raw: [1, 1, 4, 1, 2, 9, 1, 1, 2], raw_lines: [1, 0, 4, 1, 0, 9, 1, 0, 2],
                 raw_sample_timestamps: [*1..15] }, 10)
check "too much time", tally.results[:frames].values.map { _1.values_at(:name, :samples) },
      [["work", 9], ["[no runtime frames]", 1]]

# Nearly all of this time is the library's own, in `sample`.
marks = 0
results = StackProf.run(mode: :cpu, ignore_gc: true) { cpu_ms.then { |at| marks += 1 while mark && cpu_ms < at + 100 } }
check "own time", total(results, "Object#mark") - marks, 1..30
results = StackProf.run(mode: :object) { 50.times { mark } }
check "own objects", total(results, "Object#mark"), 50..55

overlapping = %i[first second].map { |name| Thread.new { StackProf.run(mode: :cpu, threads: :current) { send(name) } } }
ones, twos = overlapping.map(&:value)
check "own work", total(ones, "Object#first") + total(twos, "Object#second"), burned(400, 10)
check "others' work", total(ones, "Object#second") + total(twos, "Object#first"), 0

StackProf.start(mode: :wall)
start = wall_ms
results, elapsed = Thread.new do
  sleep 0.3
  elapsed = wall_ms - start
  [StackProf.stop && StackProf.results, elapsed]
end.value
check "stopped by another thread", results[:samples], near(elapsed, 15)

StackProf.start(mode: :cpu)
first
child = fork do
  check "running in a child", StackProf.running?, true
  second
  StackProf.stop
  results = StackProf.results
  check "the child's work", total(results, "Object#second"), burned(200, 15)
  check "the parent's work", total(results, "Object#first"), 0
end
check "the child", Process.wait2(child).last.success?, true
StackProf.stop
check "the parent", total(StackProf.results, "Object#first"), burned(200, 15)

results = StackProf.run(mode: :custom) do
  child = fork do
    check "a child of run", StackProf.running?, false
    check "its own profile", [StackProf.start(mode: :object), StackProf.running?], [true, true]
  end
  check "the child of run", Process.wait2(child).last.success?, true
  child = fork or 3.times { mark }
end
exit!(results[:samples] == 3) unless child
check "run returns in a child", [Process.wait2(child).last.success?, results[:samples]], [true, 0]

require "stackprof/middleware"
app = StackProf::Middleware.new(->(_) { first }, enabled: ->(env) { env[:on] }, save_every: 2, path: "saved/two.dump")
[true, false, true].map { |on| Thread.new { app.call(on:) } }.each(&:join)
results = Marshal.load(File.binread("saved/two.dump")) # rubocop:disable Security/MarshalLoad
check "two requests", total(results, "Object#first"), burned(400, 10)

# frozen_string_literal: true

# Allocates known amounts in each method, and is killed. An object takes 40 bytes.

PER_MIB = (1 << 20) / 40

def fill(list) = list.each_index { list[_1] = Object.new }
def churn = (64 * PER_MIB).times { Object.new }
def spike(list) = fill(list)
def leak(list) = fill(list)
def hand_over(list) = fill(list)
def leak_in_child(list) = fill(list)
def strings = Array.new(2400) { "x" * ((10 << 10) - 1) }

spiked, leaked, handed = [48, 24, 24].map { Array.new(_1 * PER_MIB) }
# A JIT compiler takes megabytes of its own for the first calls.
fill(Array.new(1000))
churn
GC.start
texts = strings
spike(spiked)
leak(leaked)
hand_over(handed)

# A few stay to keep their pages, and the others move into the room that is left there.
spiked.each_index { spiked[_1] = nil unless (_1 % 256).zero? }
GC.start
compaction = GC.compact
# Newer versions fill that room with few objects, but can be told to move them all.
compaction = GC.verify_compaction_references(toward: :empty, expand_heap: true) if RUBY_VERSION >= "3.2"
raise "too few objects have moved" if compaction[:moved][:T_OBJECT] < 12 * PER_MIB

Thread.new { handed.fill(nil) }.join
GC.start

child = fork do
  leaked.fill(nil)
  GC.start
  leak_in_child(handed)
  exit!(texts.any?)
end
Process.wait(child)
Process.kill(:KILL, Process.pid)

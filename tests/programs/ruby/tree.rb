# frozen_string_literal: true

# Burns a known time in each of several places, and is then killed. Those with kernel time, which
# is charged in lumps, get more.

require "zlib"
require_relative "work"

# Methods of several kinds.
module Shop
  def self.in_parent = burn(300)
  def in_thread = burn(300)
  def self.in_fiber = burn(300)
  def self.deep(depth) = depth.zero? ? burn(100) : deep(depth - 1)
end

def in_worker = burn(300)

def compress
  text = Random.bytes(1 << 18)
  budget = Budget.new(600)
  Zlib::Deflate.deflate(text) while budget.left?
end

def collect
  budget = Budget.new(600)
  GC.start while budget.left?
end

def define_and_run(name)
  Object.class_eval("def #{name} = burn(300)", "#{name}.rb", 7) # rubocop:disable Style/EvalWithLocation
  send(name)
  Object.remove_method(name)
end

Shop.in_parent
Thread.new { Object.new.extend(Shop).in_thread }.join
Fiber.new { Shop.in_fiber }.resume
Process.wait(fork { in_worker })
# Each one may take the place in memory of the one before.
%i[removed_first removed_second].each do |name|
  define_and_run(name)
  GC.start
  GC.compact
end
compress
collect
Shop.deep(3000)
# A C method is named after its call, so the one that never returns is first sampled with signal 0.
pid = Process.pid
budget = Budget.new(300)
loop { Process.kill(budget.left? ? 0 : 9, pid) }

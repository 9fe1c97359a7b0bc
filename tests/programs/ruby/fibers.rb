# frozen_string_literal: true

# Works in fibers, and in a native routine that has no unwind information.

require_relative "work"

def in_resumed = burn(200)
def in_nested = Fiber.new { in_resumed }.resume
def resumer = Fiber.new { in_nested }.resume

def in_enumerator = burn(200)
def taker = Enumerator.new { _1 << in_enumerator }.next

def in_transferred = burn(200)

def in_routine(routine)
  budget = Budget.new(200)
  routine.call(3_000_000, 0) while budget.left?
end

resumer
taker
Fiber.new { in_transferred }.transfer
ARGV.each do |library|
  require "fiddle"
  address = Fiddle.dlopen(library)["enter_has_no_rules"]
  in_routine(Fiddle::Function.new(address, [Fiddle::TYPE_LONG] * 2, Fiddle::TYPE_VOID))
end

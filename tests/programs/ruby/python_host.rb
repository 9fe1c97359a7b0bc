# frozen_string_literal: true

# Calls Python through the library that is its argument, and is called back.

require "fiddle"
require_relative "work"

RUN = Fiddle::Function.new(Fiddle.dlopen(ARGV[0])["run_python"], [Fiddle::TYPE_VOIDP], Fiddle::TYPE_INT)

def python(source) = check(source, RUN.call(source), 0)
def ruby_burn = burn(400)
def ruby_sleep = sleep(0.4)
def ruby_caller = python("guest.main()")

def called_back
  callback = Fiddle::Closure::BlockCaller.new(Fiddle::TYPE_VOID, []) do
    ruby_burn
    ruby_sleep
  end
  python("guest.py_caller(#{callback.to_i})")
end

python("import sys; sys.path.append('.'); import guest")
ruby_caller
called_back

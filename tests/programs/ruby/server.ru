# frozen_string_literal: true

require "softstep"
require_relative "work"

# The application. Each page gives its time.
module Pages
  def self.cart = elapsed_ms { [burn(200), sleep(0.4)] }
  def self.checkout = elapsed_ms { [sleep(0.2), burn(300)] }
  def self.busy = elapsed_ms { burn(2) }

  def self.elapsed_ms
    start = wall_ms
    yield
    wall_ms - start
  end
end

use Softstep::Middleware, path: "profiles", enabled: ->(env) { env["QUERY_STRING"] == "profile" }
run(lambda do |env|
  page = { "/cart/17" => :cart, "/checkout" => :checkout }.fetch(env["PATH_INFO"], :busy)
  # The thread can lose the GVL or its CPU between a clock and the call, so that is timed on both sides.
  start = wall_ms
  inside_ms = Pages.send(page)
  [200, {}, ["#{inside_ms} #{wall_ms - start}"]]
end)

# frozen_string_literal: true

require "softstep"
require_relative "work"

# The application.
module Pages
  def self.cart = [burn(200), sleep(0.4)]
  def self.checkout = [sleep(0.2), burn(300)]
  def self.busy = burn(2)
end

use Softstep::Middleware, path: "profiles", enabled: ->(env) { env["QUERY_STRING"] == "profile" }
run(lambda do |env|
  start = wall_ms
  Pages.send({ "/cart/17" => :cart, "/checkout" => :checkout }.fetch(env["PATH_INFO"], :busy))
  [200, {}, ["#{wall_ms - start} #{Process.pid}"]]
end)

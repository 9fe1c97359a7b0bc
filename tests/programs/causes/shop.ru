# frozen_string_literal: true

require "json"
require "socket"

# A Rack application: /search works too hard, and /stock waits for a slow peer.
class Shop
  NAMES = Array.new(4000) { |number| "article number #{number} in colour #{number % 7}" }

  def call(env)
    [200, {}, [JSON.generate(answer(env["PATH_INFO"]))]]
  end

  def answer(path)
    case path
    when "/search" then suggest("article numbr 17")
    when "/stock" then ask_warehouse
    when "/quit" then Process.kill("INT", Process.pid)
    end
  end

  def suggest(word)
    NAMES.max_by(3) { |name| (name.scan(/../) & word.scan(/../)).size } # the cause of the work
  end

  def ask_warehouse
    TCPSocket.open("127.0.0.1", ENV.fetch("WAREHOUSE")) do |connection|
      return connection.read # the cause of the wait
    end
  end
end

run Shop.new

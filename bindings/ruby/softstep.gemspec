# frozen_string_literal: true

require "fileutils"

# The gem carries the softstep command, which holds the agent and is its recorder: the one that
# SOFTSTEP names, or else this checkout's, or else the one on PATH. Without it the gem needs the
# command on PATH where it runs.
root = File.expand_path("../..", __dir__)
folders = ["#{root}/target/release", *ENV.fetch("PATH", "").split(":"), "#{root}/target/debug"]
command = ENV.fetch("SOFTSTEP") { folders.map { File.join(_1, "softstep") }.find { File.file?(_1) } }
if command
  FileUtils.mkdir_p("#{__dir__}/libexec")
  FileUtils.install(command, "#{__dir__}/libexec/softstep", mode: 0o755)
end

Gem::Specification.new do |spec|
  spec.name = "softstep"
  spec.version = "0.1.0"
  spec.summary = "stackprof's interface over the softstep profiler, for one request at a time"
  spec.authors = ["The softstep authors"]
  spec.licenses = %w[MIT Apache-2.0]
  spec.platform = "x86_64-linux"
  spec.required_ruby_version = ">= 3.1"
  spec.files = Dir.glob(%w[lib/**/*.rb libexec/softstep LICENSE-*], base: __dir__)
  spec.metadata["rubygems_mfa_required"] = "true"
end

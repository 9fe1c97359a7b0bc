# frozen_string_literal: true

module Softstep
  # What a profile is to measure: stackprof's options, `gvl_wait` and `threads`.
  class Options
    MODES = %i[wall cpu object custom].freeze
    INTERVALS = (1...1_000_000)

    attr_reader :mode, :interval, :raw, :aggregate, :ignore_gc, :metadata, :out, :gvl_wait, :threads

    # Unknown keys are ignored, as stackprof ignores them.
    def initialize(given)
      @mode = choose(:mode, given[:mode], MODES)
      @gvl_wait = choose(:gvl_wait, given[:gvl_wait], %i[include exclude frame])
      @threads = choose(:threads, given[:threads], mode == :wall ? %i[current all] : %i[all current])
      @interval = check_interval(given[:interval] || (timed? ? 1000 : 1))
      @raw, @ignore_gc, @out = given.values_at(:raw, :ignore_gc, :out)
      @aggregate = given[:aggregate] != false
      @metadata = given[:metadata] || {}
      raise ArgumentError, "metadata should be a hash" unless metadata.is_a?(Hash)
    end

    def timed?
      mode == :wall || mode == :cpu
    end

    private

    def choose(name, value, choices)
      return choices.first if value.nil?
      return value if choices.include?(value)

      raise ArgumentError, "unknown profiler #{name} #{value.inspect}; use one of #{choices.map(&:inspect).join(', ')}"
    end

    def check_interval(interval)
      return if mode == :custom
      return interval.to_i if interval.is_a?(Numeric) && INTERVALS.cover?(interval)

      raise ArgumentError, "interval is a number of microseconds between 1 and 1 million"
    end
  end
end

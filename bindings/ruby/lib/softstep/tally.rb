# frozen_string_literal: true

require_relative "own_frames"

module Softstep
  # Adds stacks up into the hash that stackprof calls its results.
  class Tally
    GVL_WAIT = "(waiting for the GVL)"
    COLLECTOR = "(garbage collection)"
    # stackprof gives these frames the same ids in every profile.
    FIXED_IDS = { COLLECTOR => 1, "(marking)" => 3, "(sweeping)" => 5 }.freeze

    attr_accessor :options

    # Times are microseconds of the monotonic clock.
    def initialize(options, start_us)
      @options = options
      @start_us = @last_us = start_us
      @ids = {}
      @counts = Hash.new(0)
      @runs = []
      # Each raw sample's time, and how long that was after the sample or the start before it.
      @times = []
    end

    # Turns frames, root first, into what `add` takes; or nil if the options leave them out. Each
    # frame is a name, a file, a first line and a line.
    def stack(frames)
      return if options.ignore_gc && frames.dig(0, 0) == COLLECTOR

      if frames.dig(-1, 0) == GVL_WAIT
        return if options.gvl_wait == :exclude

        frames = frames[..-2] if options.gvl_wait == :include && frames.size > 1
      end
      OwnFrames.hide(frames).map { |*frame, line| [id(frame), line] }
    end

    # The same, but nil for the time and the objects that this library itself uses.
    def program_stack(frames)
      stack(frames) unless OwnFrames.at_work?(frames)
    end

    # Counts a stack, with the time of each sample if the samples are raw.
    def add(stack, count, times)
      append(stack, count, times.map { |time| [time, [time - @last_us, 0].max].tap { @last_us = time } })
    end

    # Adds the recorder's dump, whose times count from the start. `room` is how many samples the
    # program had time for, if that is known.
    def add_dump(dump, room)
      runs = runs_in(dump)
      trim(runs, runs.sum { |_, count| count } - room) if room
      @last_us = @start_us
      runs.each { |stack, count, times| add(stack, count, times.first(count).map { _1 + @start_us }) }
    end

    def merge(other)
      frames = other.ids.invert
      other.each_run do |stack, count, times|
        append(stack.map { |old, line| [id(frames[old]), line] }, count, times)
      end
      self
    end

    def results
      gc_samples = @counts.sum { |stack, count| stack.dig(0, 0) == FIXED_IDS[COLLECTOR] ? count : 0 }
      results = { version: 1.2, mode: options.mode, interval: options.interval, samples: @counts.values.sum,
                  gc_samples:, missed_samples: 0, metadata: options.metadata, frames: }
      options.raw && !@runs.empty? ? results.merge(raw) : results
    end

    protected

    attr_reader :ids

    def each_run
      times = @times.dup
      (options.raw ? @runs : @counts).each { |stack, count| yield stack, count, times.shift(count) }
    end

    private

    def append(stack, count, times)
      return if stack.nil? || stack.empty? || count.zero?

      @counts[stack] += count
      return unless options.raw

      @runs.last&.first == stack ? @runs.last[1] += count : @runs << [stack, count]
      @times.concat(times)
    end

    def id(frame)
      @ids[frame] ||= FIXED_IDS.fetch(frame.first) { FIXED_IDS.values.max + 1 + @ids.size }
    end

    # Each is a stack, its count and its times.
    def runs_in(dump)
      stacks = Hash.new { |known, (ids, lines)| known[[ids, lines]] = program_stack(frames_in(dump, ids, lines)) }
      ids, lines, times = dump.values_at(:raw, :raw_lines, :raw_sample_timestamps)
      runs = []
      until ids.empty?
        _, *stack, count = ids.shift(ids.first + 2)
        runs << [stacks[[stack, lines.shift(stack.size + 2)[1..-2]]], count, times.shift(count)]
      end
      runs.select(&:first)
    end

    # The excess passed while the profile started and stopped, where Ruby's frames may be unknown.
    def trim(runs, excess)
      described = @ids.invert
      runs.each do |run|
        next unless excess.positive? && frameless?(run.first, described)

        cut = [excess, run[1]].min
        run[1] -= cut
        excess -= cut
      end
    end

    def frameless?(stack, described)
      described[stack.dig(-1, 0)]&.first&.start_with?("[no ")
    end

    def frames_in(dump, ids, lines)
      ids.zip(lines).map { |id, line| dump[:frames][id].values_at(:name, :file, :line) << line }
    end

    def frames
      described = @ids.invert
      frames = Hash.new do |known, id|
        known[id] = %i[name file line].zip(described[id]).to_h.merge(total_samples: 0, samples: 0)
      end
      # stackprof has no samples without Ruby's frames, so those come last.
      groups = @counts.partition { |stack, _| !frameless?(stack, described) }
      groups.flatten(1).each { |stack, count| count_frames(frames, stack, count) }
      frames.tap { _1.default_proc = nil }
    end

    # As in stackprof, frames are listed in the order in which they were met, from the leaf up.
    def count_frames(frames, stack, count)
      stack.map(&:first).reverse.uniq.each { frames[_1][:total_samples] += count }
      frames[stack.last.first][:samples] += count
      return unless options.aggregate

      stack.zip(stack.drop(1)) { |(id, line), (callee)| count_call(frames[id], line, callee, count) }
    end

    def count_call(frame, line, callee, count)
      (frame[:edges] ||= {}).then { _1[callee] = _1.fetch(callee, 0) + count } if callee
      return if line.zero?

      counts = (frame[:lines] ||= {})[line] ||= [0, 0]
      counts[0] += count
      counts[1] += count unless callee
    end

    def raw
      column = ->(index) { @runs.flat_map { |stack, count| [stack.size, *stack.map { _1[index] }, count] } }
      { raw: column[0], raw_lines: column[1], raw_sample_timestamps: @times.map(&:first),
        raw_timestamp_deltas: @times.map(&:last) }
    end
  end
end

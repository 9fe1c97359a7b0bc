# frozen_string_literal: true

module Softstep
  # Keeps this library out of the stacks that it reports. stackprof is written in C, so it has no
  # frames but those of the methods that the program calls, and next to no time in those.
  module OwnFrames
    # The file of a method that is written in C.
    NO_FILE = "<cfunc>"
    FILES = [File.join(__dir__, ""), File.expand_path("../stackprof.rb", __dir__)].freeze
    RUN = "StackProf.run"
    SHOWN = [RUN, "StackProf.sample"].freeze

    class << self
      # A frame is a name, a file, a first line and a line, and the root is first.
      def hide(frames)
        frames.filter_map do |frame|
          next frame unless own?(*frame)

          [frame.first, NO_FILE, nil, 0] if SHOWN.include?(frame.first)
        end
      end

      # Whether the innermost code that is not Ruby's own is this library's. The block of `run` may
      # be a method of Ruby's, which is the program's work.
      def at_work?(frames)
        innermost = frames.rindex { |_, file| file != NO_FILE && !file&.start_with?("<internal:") }
        return false unless innermost && own?(*frames[innermost])

        frames[innermost].first != RUN || innermost == frames.size - 1
      end

      private

      def own?(name, file, *)
        name&.start_with?("Softstep::Native.") || file&.start_with?(*FILES)
      end
    end
  end
end

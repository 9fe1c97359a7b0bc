import java.io.File;
import java.io.FileWriter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.io.Writer;
import java.lang.management.ManagementFactory;

/** An amount of the thread's CPU time. It treats a stall as `burn.h` does. */
final class Budget {
    private static final double STALL_MS = 20, AFTER_STALL_MS = 40;
    private static final File OVERRUNS = new File(".overruns");

    private final double askedEndMs;
    private double endMs, nowMs = cpuMs();

    Budget(double ms) { endMs = askedEndMs = nowMs + ms; }

    static double cpuMs() {
        long ns = ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
        return (ns < 0 ? System.nanoTime() : ns) / 1e6; // a virtual thread has no CPU clock
    }

    boolean isLeft() {
        double beforeMs = nowMs;
        nowMs = cpuMs();
        if (nowMs - beforeMs > STALL_MS && endMs == askedEndMs) {
            endMs = Math.max(endMs + nowMs - beforeMs, nowMs + AFTER_STALL_MS);
            reportOverrun(endMs - askedEndMs);
        }
        return nowMs < endMs;
    }

    /** For a sleep that was to end at this `System.nanoTime`. */
    static void reportIfLate(long endNs) {
        double lateMs = (System.nanoTime() - endNs) / 1e6;
        if (lateMs > STALL_MS) reportOverrun(lateMs);
    }

    private static void reportOverrun(double ms) {
        if (!OVERRUNS.exists()) return;
        try (Writer file = new FileWriter(OVERRUNS, true)) {
            file.write(ms + "\n");
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
    }
}

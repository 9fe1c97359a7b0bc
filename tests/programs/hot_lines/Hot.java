package shop;

import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.Arrays;

/**
 * Spends 200 ms of CPU time on one line and 400 ms on another, and prints what it measured. Then it
 * spends 100 ms in the JDK, and 300 ms on cache misses.
 */
public class Hot {
    private static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static long result;

    private static double cpuMs() {
        return THREADS.getCurrentThreadCpuTime() / 1e6;
    }

    private static long mix(long x, int i) {
        return (x * x + i) % 1_000_003;
    }

    private static long work(long x) {
        double start = cpuMs();
        while (cpuMs() < start + 200) {
            for (int i = 0; i < 500_000; i++) {
                x = (x * x + i) % 999_983; // first
            }
        }
        double middle = cpuMs();
        while (cpuMs() < middle + 400) {
            for (int i = 0; i < 500_000; i++) {
                x = mix(x, i); // second
            }
        }
        double end = cpuMs();
        System.out.println((middle - start) + " " + (end - middle));
        return x;
    }

    private static long chase(int[] next, int at) {
        long sum = 0;
        long mixed = 0;
        for (int i = 0; i < 20_000; i++) {
            sum += i;
            at = next[at]; // load
            mixed ^= sum;
        }
        return mixed + at;
    }

    public static void main(String[] arguments) {
        result = work(arguments.length);
        int[] next = new int[1 << 23];
        for (double end = cpuMs() + 100; cpuMs() < end; ) {
            Arrays.setAll(next, i -> (i * 1_664_525 + 1_013_904_223) & (next.length - 1));
        }
        for (double end = cpuMs() + 300; cpuMs() < end; ) {
            result = chase(next, (int) result & (next.length - 1));
        }
    }
}

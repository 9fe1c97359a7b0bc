import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;

/** Virtual threads that park 30 calls deep and then compute, first interpreted and then compiled. */
public class Virtual {
    static volatile long sink;
    static final int MS = 300;

    static void burn(int ms) {
        long end = System.nanoTime() + ms * 1_000_000L;
        while (System.nanoTime() < end) {
            for (int i = 0; i < 1000; i++) sink += i;
        }
    }

    static void park(int ms) {
        long end = System.nanoTime() + ms * 1_000_000L;
        do LockSupport.parkNanos(end - System.nanoTime() + 1000);
        while (System.nanoTime() < end);
    }

    static void down(int depth, int ms) {
        if (depth > 1) {
            down(depth - 1, ms);
            sink++;
        } else {
            long start = System.nanoTime();
            park(ms);
            long middle = System.nanoTime();
            burn(ms);
            if (ms > 0) {
                parkEndNs = middle;
                parkedNs += middle - start;
                burnedNs += System.nanoTime() - middle;
            }
        }
    }

    static long parkedNs, burnedNs, parkEndNs;

    static void alone() { down(30, MS); }

    static void pooled() { down(30, 2 * MS); }

    static void warmUp() { for (int i = 0; i < 1000; i++) down(30, 0); }

    static void print(String name, int ms) {
        System.out.println("park_" + name + " " + ms + " " + parkedNs / 1e6);
        System.out.println("burn_" + name + " " + ms + " " + burnedNs / 1e6);
        parkedNs = burnedNs = 0;
    }

    public static void main(String[] arguments) throws Exception {
        Thread.ofVirtual().name("größe").start(Virtual::alone).join();
        print("alone", MS);
        Thread.ofVirtual().start(Virtual::warmUp).join();
        try (var executor = Executors.newVirtualThreadPerTaskExecutor()) {
            var result = executor.submit(Virtual::pooled);
            // A collection moves the parked thread and its frames.
            Thread.sleep(MS / 3);
            System.gc();
            long start = System.nanoTime();
            result.get();
            double awaitedMs = Math.max(0, parkEndNs - start) / 1e6;
            System.out.println("awaited_pooled " + (awaitedMs - (parkedNs / 1e6 - 2 * MS)) + " " + awaitedMs);
        }
        print("pooled", 2 * MS);
    }
}

// Does what its arguments say, in order. It is compiled for JDK 8.
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongUnaryOperator;

public final class Work {
    static volatile long sink;

    private Work() {}

    static long inlinedCallee(long x) {
        for (int i = 0; i < 200; i++) x = x * x + 1; // the hot line
        return x;
    }

    public static long batch(long x) {
        for (int i = 0; i < 500; i++) x = inlinedCallee(x);
        return x;
    }

    static void burn(double ms) {
        for (Budget budget = new Budget(ms); budget.isLeft(); ) {
            for (int i = 0; i < 5; i++) sink = batch(sink);
        }
    }

    static void inMain(int ms) { burn(ms); }

    static void inThread(int ms) { burn(ms); }

    /** Its first letter lies beyond the 16 bits of a Java character. */
    static void \uD835\uDCB3named(int ms) { burn(ms); }

    /** Thread names that the kernel cuts inside a letter, in each of a string's two encodings. */
    static void names(int ms) throws InterruptedException {
        String[] names = {
            "\u0440\u0430\u0431\u043e\u0442\u043d\u0438\u043a-1",
            "Hintergrund-Pr\u00fcfung",
            "worker-one-\uD835\uDCB3-1",
        };
        for (String name : names) {
            Thread thread = new Thread(() -> \uD835\uDCB3named(ms), name);
            thread.start();
            thread.join();
        }
    }

    static void copying(int ms) {
        byte[] from = new byte[1 << 16], to = new byte[1 << 16];
        for (Budget budget = new Budget(ms); budget.isLeft(); ) {
            for (int i = 0; i < 100; i++) System.arraycopy(from, i, to, 0, from.length - i);
        }
    }

    static void sleeping(int ms) throws InterruptedException {
        long end = System.nanoTime() + ms * 1000000L;
        Thread.sleep(ms);
        Budget.reportIfLate(end);
    }

    static void parked(int ms) {
        long end = System.nanoTime() + ms * 1000000L;
        while (System.nanoTime() < end) LockSupport.parkNanos(end - System.nanoTime());
        Budget.reportIfLate(end);
    }

    /** Each of these falls asleep for good while other threads start and end. */
    static void crowd(int count) {
        for (int i = 0; i < count; i++) {
            Thread sleeper = new Thread(() -> parked(99000), "sleeper-with-a-long-name-" + i);
            sleeper.setDaemon(true);
            sleeper.start();
            for (int j = 0; j < 3; j++) new Thread(() -> { }).start();
        }
    }

    /** The class that is loaded over and over. */
    public static final class Doomed implements LongUnaryOperator {
        @Override
        public long applyAsLong(long x) {
            for (int i = 0; i < 20000; i++) x = i == surprise ? batch(x) : x * x + 1;
            return x;
        }
    }

    /** A round of that loop which takes the branch that its compiled code has left out. */
    public static int surprise;

    static final class Loader extends ClassLoader {
        Class<?> define(byte[] bytes) { return defineClass(null, bytes, 0, bytes.length); }
    }

    static long callSite(LongUnaryOperator operator, long x) { return operator.applyAsLong(x); }

    /** Each new class breaks what the compiler assumed, and is unloaded soon after. */
    static void churn(int seconds) throws Exception {
        byte[] bytes = Files.readAllBytes(Paths.get(Work.class.getResource("Work$Doomed.class").toURI()));
        long end = System.nanoTime() + seconds * 1000000000L;
        // However little CPU it gets, it goes on until two collections have had classes to unload.
        for (int round = 0; round <= 40 || System.nanoTime() < end; round++) {
            Class<?> doomed = new Loader().define(bytes);
            LongUnaryOperator operator = (LongUnaryOperator) doomed.getConstructor().newInstance();
            for (int i = 0; i < 60; i++) {
                surprise = i < 50 ? -1 : 9999;
                sink = callSite(operator, sink);
            }
            if (round % 20 == 0) System.gc();
        }
    }

    /** Calls that are too brief for a sample to miss their prologues and epilogues. */
    static long notInlined(long x) { return x * x + 1; }

    static long caller(long x) {
        for (int i = 0; i < 10; i++) x = notInlined(x);
        return x;
    }

    static void calling(int ms) {
        for (Budget budget = new Budget(ms); budget.isLeft(); ) {
            for (int i = 0; i < 10000; i++) sink = caller(sink);
        }
    }

    static final class Slow {
        static { burn(100); }
    }

    static long nested(int depth) { return depth == 0 ? batch(sink) : nested(depth - 1) + 1; }

    /** Prints how long a fixed amount of work takes, 30 frames deep, once it is compiled. */
    static void timed(int batches) {
        for (int i = 0; i < batches / 4; i++) sink = nested(30);
        long start = System.nanoTime();
        for (int i = 0; i < batches; i++) sink = nested(30);
        System.out.println((System.nanoTime() - start) / 1e6);
    }

    static native int rawClone();

    static void spawning(int megabytes, int count, boolean raw) throws Exception {
        byte[][] heap = new byte[megabytes][];
        for (int i = 0; i < megabytes; i++) java.util.Arrays.fill(heap[i] = new byte[1000000], (byte) 1);
        long start = System.nanoTime();
        for (int i = 0; i < count; i++) {
            if ((raw ? rawClone() : new ProcessBuilder("/bin/true").start().waitFor()) != 0) System.exit(9);
        }
        System.out.println((System.nanoTime() - start) / 1e6 + " " + heap.length);
    }

    public static void main(String[] steps) throws Exception {
        Budget.cpuMs();
        for (String step : steps) {
            String[] parts = step.split(":", 3);
            int number = parts.length > 1 ? Integer.parseInt(parts[1]) : 0;
            switch (parts[0]) {
                case "main": inMain(number); break;
                case "thread":
                    Thread thread = new Thread(() -> inThread(number), "a worker with a long name");
                    thread.start();
                    thread.join();
                    break;
                case "virtual":
                    Runnable body = () -> { parked(5); inThread(number); };
                    ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, body)).join();
                    break;
                case "initialise": new Slow(); break;
                case "call": calling(number); break;
                case "names": names(number); break;
                case "copy": copying(number); break;
                case "sleep": sleeping(number); break;
                case "park": parked(number); break;
                case "crowd": crowd(number); break;
                case "churn": churn(number); break;
                case "python": new ProcessBuilder("/usr/bin/python3", "-c", parts[2]).inheritIO().start().waitFor(); break;
                case "jni": System.load(parts[2]); break;
                case "spawn": case "clone": spawning(number, Integer.parseInt(parts[2]), parts[0].equals("clone")); break;
                case "timed": timed(number); break;
                case "say": System.out.println("ready"); break;
                default: throw new IllegalArgumentException(step);
            }
        }
    }
}

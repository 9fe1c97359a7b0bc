import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Phaser;
import java.util.concurrent.locks.ReentrantLock;

/** Threads that wait for each other. It prints `NAME LEAST_MS MOST_MS` for what it has measured. */
public final class Waits {
    static final class Accounts {}
    static final class Audit {}

    private static final int DELAY_MS = 200;
    private static final Accounts ACCOUNTS = new Accounts();
    private static final Audit AUDIT = new Audit();
    private static final ReentrantLock LOCK = new ReentrantLock();
    private static final BlockingQueue<Double> QUEUE = new LinkedBlockingQueue<>();
    private static final ExecutorService POOL = Executors.newFixedThreadPool(4);
    private static volatile double lostMs;
    private static volatile long sink;

    static double nowMs() { return System.nanoTime() / 1e6; }

    static double workFor(double ms) {
        double start = nowMs();
        while (nowMs() < start + ms) {
            for (int round = 0; round < 1000; round++) sink = sink * 31 + round;
        }
        return nowMs() - start;
    }

    static void timed(String name, Callable<?> wait) throws Exception {
        double start = nowMs();
        wait.call();
        System.out.println(name + " " + DELAY_MS + " " + (nowMs() - start));
    }

    /** Lets the main thread go on, and gives it time to fall asleep. */
    static void settle(CountDownLatch prepared) throws InterruptedException {
        prepared.countDown();
        Thread.sleep(30);
    }

    interface Waker { void run(CountDownLatch prepared) throws Exception; }

    static Future<?> start(Waker waker) throws InterruptedException {
        CountDownLatch prepared = new CountDownLatch(1);
        Future<?> future = POOL.submit(() -> { waker.run(prepared); return null; });
        prepared.await();
        return future;
    }

    static void for_monitor() throws Exception { Thread.sleep(DELAY_MS); }
    static void for_notify() throws Exception { Thread.sleep(DELAY_MS); }
    static void for_lock() throws Exception { Thread.sleep(DELAY_MS); }
    static void for_queue() throws Exception { Thread.sleep(DELAY_MS); }
    static void for_future() throws Exception { Thread.sleep(DELAY_MS); }
    static Object on_monitor() { synchronized (ACCOUNTS) { return sink; } }
    static Object on_notify() throws Exception { synchronized (AUDIT) { AUDIT.wait(); return null; } }
    static Object on_lock() { LOCK.lock(); return null; }
    static Object on_queue() throws Exception { return QUEUE.take(); }
    static Object on_future(Future<?> future) throws Exception { return future.get(); }

    static void kinds() throws Exception {
        start(prepared -> { synchronized (ACCOUNTS) { settle(prepared); for_monitor(); } });
        timed("monitor", Waits::on_monitor);
        start(prepared -> { settle(prepared); for_notify(); synchronized (AUDIT) { AUDIT.notify(); } });
        timed("notify", Waits::on_notify);
        start(prepared -> { LOCK.lock(); settle(prepared); for_lock(); LOCK.unlock(); });
        timed("lock", Waits::on_lock);
        start(prepared -> { settle(prepared); for_queue(); QUEUE.put(0.0); });
        timed("queue", Waits::on_queue);
        Future<?> future = start(prepared -> { settle(prepared); for_future(); });
        timed("future", () -> on_future(future));
    }

    static double post() { return workFor(150); }

    static double postInTurn() {
        double start = nowMs();
        synchronized (ACCOUNTS) {
            lostMs += nowMs() - start;
            return post();
        }
    }

    static double on_results(List<Future<Double>> futures) throws Exception {
        double sum = 0;
        for (Future<Double> future : futures) sum += future.get();
        return sum;
    }

    /** Four threads share eight tasks, and only one at a time gets on. */
    static void executor() throws Exception {
        Callable<Double> task = Waits::postInTurn;
        List<Future<Double>> futures = new ArrayList<>();
        double start = nowMs();
        for (int number = 0; number < 8; number++) futures.add(POOL.submit(task));
        double postedMs = on_results(futures);
        System.out.println("post " + postedMs + " " + (nowMs() - start) + "\nlost " + lostMs + " " + lostMs);
    }

    /** In `wakers/contended.c`. */
    static native int contend();

    static void transfer(Phaser bothHoldOne) {
        synchronized (ACCOUNTS) {
            bothHoldOne.arriveAndAwaitAdvance();
            LOCK.lock(); // the teller stops here
        }
    }

    static void review(Phaser bothHoldOne) {
        LOCK.lock();
        bothHoldOne.arriveAndAwaitAdvance();
        synchronized (ACCOUNTS) { // the auditor stops here
            sink++;
        }
    }

    public static void main(String[] arguments) throws Exception {
        if (arguments[0].equals("kinds")) {
            kinds();
        } else if (arguments[0].equals("executor")) {
            executor();
        } else if (arguments[0].equals("native")) {
            System.load(arguments[1]);
            contend();
        } else {
            Phaser bothHoldOne = new Phaser(2);
            new Thread(() -> transfer(bothHoldOne), "teller").start();
            new Thread(() -> review(bothHoldOne), "auditor").start();
            System.out.println("pid " + ManagementFactory.getRuntimeMXBean().getName().split("@")[0]);
        }
        POOL.shutdown();
    }
}

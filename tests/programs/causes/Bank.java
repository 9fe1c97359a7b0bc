package org.example.bank;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;

/** Four tellers queue for one lock, a monitor or a ReentrantLock, beside a pool without work. */
public class Bank {
    static final Object MONITOR = new Object();
    static final Lock LOCK = new ReentrantLock(true);

    static void writeLedger() throws InterruptedException {
        Thread.sleep(20);
    }

    static void transferWithMonitor() throws InterruptedException {
        synchronized (MONITOR) { // the cause with a monitor
            writeLedger();
        }
    }

    static void transferWithLock() throws InterruptedException {
        LOCK.lock(); // the cause with a lock
        try {
            writeLedger();
        } finally {
            LOCK.unlock();
        }
    }

    public static void main(String[] arguments) throws Exception {
        ExecutorService spare = Executors.newFixedThreadPool(16);
        for (int i = 0; i < 16; i++) {
            spare.submit(() -> {});
        }
        boolean usesMonitor = arguments[0].equals("monitor");
        ExecutorService tellers = Executors.newFixedThreadPool(4);
        List<Future<?>> transfers = new ArrayList<>();
        for (int i = 0; i < 60; i++) {
            transfers.add(tellers.submit(() -> {
                if (usesMonitor) {
                    transferWithMonitor();
                } else {
                    transferWithLock();
                }
                return null;
            }));
        }
        for (Future<?> transfer : transfers) {
            transfer.get();
        }
        tellers.shutdown();
        spare.shutdown();
    }
}

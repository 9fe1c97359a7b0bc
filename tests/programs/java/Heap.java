import java.nio.ByteBuffer;

/** Allocates known amounts in each method. With the argument "wait" it then waits to be killed. */
public class Heap {
    /** An array of so many compressed references takes 256 bytes. */
    static final int ITEMS = 60;

    static volatile Object[] escaped, leaked, handed;
    static ByteBuffer[] buffers = new ByteBuffer[4096];

    static Object[] chain(int mebibytes, boolean isLinked) {
        Object[] last = null;
        for (int count = 0; count < mebibytes << 12; count++) {
            Object[] next = new Object[ITEMS];
            next[0] = isLinked ? last : null;
            escaped = last = next;
        }
        escaped = null;
        return last;
    }

    static void churn() {
        chain(256, false);
    }

    static void leak() {
        leaked = chain(48, true);
    }

    static void handOver() {
        handed = chain(48, true);
    }

    static void spike() {
        chain(96, true);
    }

    /** These 64 MiB come from malloc. */
    static void direct() {
        for (int index = 0; index < buffers.length; index++) {
            buffers[index] = ByteBuffer.allocateDirect(16 << 10);
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        churn();
        leak();
        handOver();
        Thread thread = new Thread(() -> handed = null);
        thread.start();
        thread.join();
        System.gc();
        direct();
        spike();
        System.gc();
        if (arguments.length > 0) {
            System.out.println("waiting");
            Thread.sleep(Long.MAX_VALUE);
        }
    }
}

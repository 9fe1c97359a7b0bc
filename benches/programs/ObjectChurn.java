import java.lang.management.ManagementFactory;

/** Builds small instances in batches, and drops them. It prints its thread's CPU time for each. */
public class ObjectChurn {
    record Point(int x, String name) {}

    static volatile Point[] batch;

    static void churn(int count) {
        for (int round = 0; round < count / 10_000; round++) {
            Point[] points = new Point[10_000];
            for (int x = 0; x < points.length; x++) {
                points[x] = new Point(x, Integer.toString(x));
            }
            batch = points;
        }
    }

    public static void main(String[] arguments) {
        int count = Integer.parseInt(arguments[0]);
        churn(count / 2);
        long startNs = ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
        churn(count);
        long usedNs = ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() - startNs;
        System.out.println("each_ns=" + (double) usedNs / count);
    }
}

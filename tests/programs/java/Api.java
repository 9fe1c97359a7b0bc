// Calls async-profiler's Java API as its arguments say. Any other argument is one of Work's steps.
import java.nio.file.Files;
import java.nio.file.Paths;
import one.profiler.AsyncProfiler;

public final class Api {
    private Api() {}

    /** Like JMH's class, it has a name of its own and only some of the methods. */
    static final class Renamed extends AsyncProfiler {
        Renamed(String library) { System.load(library); }

        @Override
        public native void start0(String event, long interval, boolean reset);

        @Override
        public native void stop0();

        @Override
        public native String execute0(String command) throws java.io.IOException;

        @Override
        public native long getSamples();
    }

    static AsyncProfiler profiler = new AsyncProfiler();

    static Thread sleeper(String name) {
        Thread thread = new Thread(() -> Work.parked(99000), name);
        thread.setDaemon(true);
        thread.start();
        return thread;
    }

    /** Prints for how many milliseconds the other thread was chosen. */
    static void choose(int ms) {
        Thread chosen = sleeper("chosen");
        sleeper("passed over");
        Work.parked(ms);
        long start = System.nanoTime();
        profiler.filterThread0(chosen, true);
        profiler.filterThread0(null, true);
        Work.inMain(ms);
        profiler.filterThread0(null, false);
        profiler.filterThread0(chosen, false);
        System.out.println((System.nanoTime() - start) / 1e6);
        Work.copying(ms);
    }

    static void take(String step) throws Exception {
        String[] parts = step.split(":", 2);
        switch (parts[0]) {
            case "load": profiler = new Renamed(parts[1]); break;
            case "start": case "resume": profiler.start0(parts[1], 2000000, parts[0].equals("start")); break;
            case "stop": profiler.stop0(); break;
            case "samples": System.out.println(profiler.getSamples()); break;
            case "execute": System.out.write((profiler.execute0(parts[1]).trim() + "\n").getBytes("UTF-8")); break;
            case "bytes": Files.write(Paths.get("bytes"), profiler.execute1(parts[1])); break;
            case "choose": choose(Integer.parseInt(parts[1])); break;
            case "mkdir": Files.createDirectory(Paths.get(parts[1])); break;
            default: Work.main(new String[] {step});
        }
    }

    public static void main(String[] steps) {
        Budget.cpuMs();
        for (String step : steps) {
            try {
                take(step);
            } catch (Exception failure) {
                System.out.println(failure);
            }
        }
    }
}

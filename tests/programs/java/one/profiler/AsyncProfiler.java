package one.profiler;

/** The native methods of async-profiler's Java API, which the JVM finds by their names. */
public class AsyncProfiler {
    public native void start0(String event, long interval, boolean reset);

    public native void stop0();

    public native String execute0(String command) throws java.io.IOException;

    public native byte[] execute1(String command) throws java.io.IOException;

    public native long getSamples();

    public native void filterThread0(Thread thread, boolean enable);
}

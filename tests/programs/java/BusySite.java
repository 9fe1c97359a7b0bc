// The counterpart of busy_site.py. Its argument is its port.
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.net.InetSocketAddress;
import java.util.concurrent.Executors;

public final class BusySite {
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static volatile long sink;
    static volatile byte[] page;

    private BusySite() {}

    static long x(long v) {
        for (int i = 0; i < 3000; i++) v = v * v + 1;
        return v;
    }

    static long y(long v) {
        for (int i = 0; i < 3000; i++) v = v * v + 3;
        return v;
    }

    static long a(long v) { return x(v); }

    static long b(long v) { return y(v); }

    static void heavy() {
        for (long i = 0; i < 1500; i++) sink = b(a(sink));
    }

    static void light() {
        for (long i = 0; i < 1200; i++) sink = b(a(sink));
    }

    static void render() { page = new byte[1 << 20]; }

    static void serve(HttpExchange exchange, OutputStream log) throws IOException {
        long start = THREADS.getCurrentThreadCpuTime();
        heavy();
        long middle = THREADS.getCurrentThreadCpuTime();
        light();
        long end = THREADS.getCurrentThreadCpuTime();
        render();
        long now = System.currentTimeMillis() * 1000000;
        log.write((now + " " + (middle - start) + " " + (end - middle) + "\n").getBytes("UTF-8"));
        exchange.sendResponseHeaders(200, 4);
        exchange.getResponseBody().write("done".getBytes("UTF-8"));
        exchange.close();
    }

    public static void main(String[] arguments) throws IOException {
        OutputStream log = new FileOutputStream("requests", true);
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])), 0);
        server.createContext("/", exchange -> serve(exchange, log));
        server.setExecutor(Executors.newFixedThreadPool(4));
        server.start();
    }
}

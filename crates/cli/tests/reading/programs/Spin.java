import jdk.jfr.Recording;
import jdk.jfr.consumer.RecordingFile;
import java.nio.file.Path;
import java.time.Duration;

/** Records itself, in two chunks at least, until it has some samples. */
public class Spin {
    static volatile long sink;

    static void spin() {
        for (long step = 0; step < 5_000_000; step++) sink += step;
    }

    public static void main(String[] arguments) throws Exception {
        Thread.currentThread().setName("spinner \u00e4");
        Path file = Path.of("jdk.jfr");
        try (Recording recording = new Recording()) {
            recording.enable("jdk.ExecutionSample").withPeriod(Duration.ofMillis(10));
            recording.enable("jdk.ActiveSetting");
            recording.start();
            for (int dumps = 0; dumps < 2 || spins(file) < 5; dumps++) {
                spin();
                recording.dump(file);
            }
        }
    }

    static long spins(Path file) throws Exception {
        return RecordingFile.readAllEvents(file).stream()
            .filter(event -> event.getStackTrace() != null)
            .filter(event -> event.getStackTrace().getFrames().get(0).getMethod().getName().equals("spin"))
            .count();
    }
}

/** Calls Python through the library that is its argument. */
public class PythonHost {
    static native int runGuest();

    static int javaCaller() {
        return runGuest();
    }

    public static void main(String[] arguments) {
        System.load(arguments[0]);
        System.exit(javaCaller());
    }
}

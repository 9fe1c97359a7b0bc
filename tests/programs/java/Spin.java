// Says that it is ready, and runs until it is killed.
public final class Spin {
    private Spin() {}

    public static void main(String[] arguments) {
        System.out.println("ready");
        Work.burn(99000);
    }
}

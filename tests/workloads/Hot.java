/** Spends a second in outer > inner, both compiled. */
public class Hot {
    static long inner(long value) {
        for (int round = 0; round < 2000; round++) value = value * 31 ^ value >> 7;
        return value;
    }

    static long outer(long value) {
        for (int turn = 0; turn < 4; turn++) value = inner(value) + 1;
        return value;
    }

    public static void main(String[] arguments) {
        long value = 1;
        for (int turn = 0; turn < 100000; turn++) value = outer(value);
        System.exit(value == 42 ? 1 : 0);
    }
}

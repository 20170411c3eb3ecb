import charlstm.Charlstm;
import java.io.PrintStream;

/** Prints what a library's keyboard answers, as test_keyboard.py's `transcript` does for Python. */
public class Typist {
    private static final Charlstm.Keyboard keyboard = new Charlstm().keyboard();

    private static void answer(String text, float... taps) {
        for (Charlstm.Suggestion found : keyboard.suggest(text, 3, taps)) {
            System.out.println(found.word + " " + Float.floatToIntBits(found.logProbability));
        }
        System.out.println(keyboard.correct(text, taps));
    }

    public static void main(String[] arguments) throws Exception {
        System.setOut(new PrintStream(System.out, true, "UTF-8"));
        float[] taps = {4.1f, 0.2f, 2.3f, 0.1f, 5.4f, 0.8f};
        keyboard.block("THEN");
        keyboard.learn("With Z\u030cofia and Siobhan");
        keyboard.forget("siobhan");
        byte[] stored = keyboard.saveLearnt();
        keyboard.learn("window");
        keyboard.restoreLearnt(stored);
        answer("With ");
        answer("😀 Of wnidow");
        answer("with žo");
        answer("of teh", taps);
        keyboard.setLayout("xqw", taps);
        answer("of qindow");
        for (byte each : stored) System.out.printf("%02x", each);
        System.out.println();
    }
}

import charlstm.Charlstm;
import charlstm.Charlstm.Sampling;
import charlstm.Charlstm.Search;
import charlstm.Charlstm.State;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.HexFormat;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;

/** Prints what test_java.py checks. The arguments are a method's name and a text in hex. */
public final class Driver {
    private static final int LENGTH = 70;
    private static final Charlstm model = new Charlstm();
    private static final State start = model.start();

    public static void main(String[] arguments) throws Exception {
        String text = new String(HexFormat.of().parseHex(arguments[1]), StandardCharsets.UTF_8);
        Object lines = Driver.class.getDeclaredMethod(arguments[0], String.class).invoke(null, text);
        for (Object line : (Iterable<?>) lines) System.out.println(line.toString().strip());
    }

    /** That of conftest.py's Case. */
    static List<String> transcript(String text) {
        State fed = model.feed(State.fromBytes(start.toBytes()), text);
        Sampling sampling = new Sampling().temperature(0.9).topK(20).topP(0.9).minP(0.01);
        sampling.seed(Long.MIN_VALUE + 5).banned(Character.toString(text.codePointAt(0))).stop("");
        List<String> lines = new ArrayList<>(List.of(
                "start " + hex(start.toBytes()),
                "logits " + hex(model.step(start, 1).logits),
                "fed " + hex(fed.toBytes()),
                "scores " + hex(model.score(text)),
                "greedy " + hex(model.generate(text, LENGTH, new Sampling().temperature(0))),
                "sampled " + hex(model.generate(fed, LENGTH, sampling))));
        for (Charlstm.Completion found : model.complete(fed, 3)) {
            lines.add("completion " + hex(found.suffix) + " " + hex(found.logProbability));
        }
        lines.add(model.selfTest() ? "self-test passed" : "self-test failed");
        return lines;
    }

    /** Each different transcript that threads get from one model. */
    static List<String> threads(String text) throws Exception {
        var pool = Executors.newFixedThreadPool(8);
        Callable<List<String>> task = () -> transcript(text);
        Set<List<String>> different = new HashSet<>();
        for (var result : pool.invokeAll(Collections.nCopies(64, task))) different.add(result.get());
        pool.shutdown();
        return different.stream().flatMap(List::stream).toList();
    }

    static List<String> options(String text) {
        State fed = model.feed(start, text);
        List<String> lines = new ArrayList<>(List.of(
                hex(String.join("", model.vocabulary())),
                hex(model.normalize(text)),
                hex(model.score(fed, text)),
                hex(fed.logProbabilities()),
                hex(model.score("")),
                hex(model.generate(fed, LENGTH, new Sampling().seed(1))),
                hex(model.generate(fed, LENGTH, new Sampling().seed(2).allowed("ae\u0301\ud83d\ude00"))),
                hex(model.generate(fed, 500, new Sampling().seed(3).stop("e\u0301")))));
        Search search = new Search().boundary("b").maxLength(30).beam(40);
        for (Charlstm.Completion found : model.complete(fed, 20, search)) lines.add(hex(found.suffix));
        lines.add("differ " + !model.generate(text, 200).equals(model.generate(text, 200)));
        return lines;
    }

    static List<String> errors(String text) {
        byte[] damaged = start.toBytes();
        damaged[100] ^= 1;
        List<Callable<Object>> mistakes = List.of(
                () -> model.feed(start, "a\ud83d"),
                () -> new Sampling().banned("\ude00"),
                () -> new Sampling().banned("\0a"),
                () -> new Sampling().topK(0),
                () -> new Sampling().topP(0),
                () -> model.generate(text, 5, new Sampling().topP(Double.NaN)),
                () -> model.generate(text, 5, new Sampling().temperature(-1)),
                () -> model.generate(text, 5, new Sampling().allowed("")),
                () -> model.generate(text, -1),
                () -> model.generate(text, Integer.MAX_VALUE),
                () -> model.complete(text, -1),
                () -> model.complete(text, Integer.MAX_VALUE),
                () -> model.complete(start, 3, new Search().maxLength(Integer.MIN_VALUE)),
                () -> model.step(start, 70000),
                () -> State.fromBytes(damaged),
                () -> State.fromBytes(new byte[0]));
        List<String> lines = new ArrayList<>();
        for (Callable<Object> mistake : mistakes) {
            try {
                lines.add("accepted " + mistake.call());
            } catch (Exception error) {
                lines.add(error.toString());
            }
        }
        return lines;
    }

    /** A library has these only with a word list. */
    private static final String KEYBOARD_METHODS =
            "native(KeyboardStart|Suggest|Correct|LastWord|SetLayout|Learn|Forget|Block|.*Learnt)";

    /** The statuses of the native methods, for arguments that the class itself never passes. */
    static Set<Integer> statuses(String text) throws Exception {
        int floats = (start.toBytes().length - 64) / 4;
        Object[] scratch = {null, ByteBuffer.allocate(1 << 22), ByteBuffer.allocateDirect(100), ByteBuffer.allocateDirect(1 << 22)};
        Set<Integer> statuses = new TreeSet<>();
        for (Method method : Charlstm.class.getDeclaredMethods()) {
            if (!method.getName().startsWith("native") || method.getReturnType() != int.class) continue;
            if (method.getName().matches(KEYBOARD_METHODS)) continue;
            method.setAccessible(true);
            Random random = new Random(0);
            for (int trial = 0; trial < 3000; trial++) {
                List<Object> given = new ArrayList<>();
                for (Class<?> type : method.getParameterTypes()) {
                    // Mostly the last choice, which is sound, so that a call gets past the first check.
                    Object[] choices = switch (type.getSimpleName()) {
                        case "float[]" -> new Object[] {null, new float[0], new float[floats - 1], new float[floats]};
                        case "byte[]" -> new Object[] {null, new byte[0], new byte[] {97}, new byte[] {-1, 0}, new byte[50]};
                        case "int[]" -> new Object[] {null, new int[0], new int[8], new int[9]};
                        case "int" -> new Object[] {Integer.MIN_VALUE, -1, 0, Integer.MAX_VALUE, 3};
                        case "float" -> new Object[] {Float.NaN, -1f, 0.5f};
                        case "long" -> new Object[] {-1L};
                        default -> scratch;
                    };
                    given.add(choices[random.nextInt(3) == 0 ? random.nextInt(choices.length) : choices.length - 1]);
                }
                statuses.add(Math.min((int) method.invoke(null, given.toArray()), 0));
            }
        }
        return statuses;
    }

    private static String hex(byte[] bytes) {
        return HexFormat.of().formatHex(bytes);
    }

    private static String hex(String text) {
        return hex(text.getBytes(StandardCharsets.UTF_8));
    }

    private static String hex(float... values) {
        ByteBuffer bytes = ByteBuffer.allocate(4 * values.length).order(ByteOrder.LITTLE_ENDIAN);
        bytes.asFloatBuffer().put(values);
        return hex(bytes.array());
    }
}

import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;
import java.util.Random;

/** Runs CharLstm for test_android.py, which answers each step with the real engine. */
public final class Driver {
    private static final DataInputStream in = new DataInputStream(System.in);
    private static final DataOutputStream out = new DataOutputStream(new BufferedOutputStream(System.out));

    public static void main(String[] arguments) throws IOException {
        int[] n = Arrays.stream(arguments).mapToInt(Integer::parseInt).toArray();
        String[] vocabulary = read().codePoints().mapToObj(Character::toString).toArray(String[]::new);
        CharLstm model = new CharLstm(vocabulary, n[0], n[1], n[2], n[3], n[4] == 1, Driver::step);
        CharLstm.State state = model.start();
        Random random = new Random(0);
        for (String command; !(command = read()).equals("quit"); ) {
            String[] words = command.split(" ", 2);
            StringBuilder answer = new StringBuilder();
            switch (words[0]) {
                case "start" -> state = model.start();
                case "feed" -> state = model.feed(state, words[1]);
                case "greedy" -> answer.append(model.sample(state, Integer.parseInt(words[1]), 0, random));
                case "draw" -> answer.append(model.sample(state, 1, Double.parseDouble(words[1]), random));
                default -> throw new IllegalArgumentException(command);
            }
            byte[] bytes = answer.toString().getBytes(StandardCharsets.UTF_8);
            out.writeInt(-1 - bytes.length); // negative, unlike a token
            out.write(bytes);
            out.flush();
        }
    }

    private static String read() throws IOException {
        return new String(in.readNBytes(in.readInt()), StandardCharsets.UTF_8);
    }

    private static void step(int token, float[] h, float[] c, float[] logits, float[] hNext, float[] cNext) {
        try {
            out.writeInt(token);
            for (float[] state : List.of(h, c)) for (float value : state) out.writeFloat(value);
            out.flush();
            for (float[] result : List.of(logits, hNext, cNext)) {
                for (int i = 0; i < result.length; i++) result[i] = in.readFloat();
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}

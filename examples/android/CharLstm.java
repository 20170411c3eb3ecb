import java.text.Normalizer;
import java.util.HashMap;
import java.util.Map;
import java.util.Random;

/** The step of an exported model and a sampler, over any engine that can run the file. */
public final class CharLstm {
    /** Runs the file once: reads the token, h and c, and fills the other three arrays. */
    public interface Step {
        void run(int token, float[] h, float[] c, float[] logits, float[] hNext, float[] cNext);
    }

    /** The model's memory of a text. It never changes. */
    public static final class State {
        private final float[] logits, h, c;

        private State(int characters, int size) {
            logits = new float[characters];
            h = new float[size];
            c = new float[size];
        }
    }

    /** For a special token that the manifest gives as null. */
    public static final int NONE = -1;

    private final String[] vocabulary;
    private final Map<String, Integer> tokenOf = new HashMap<>();
    private final int unknown, reset;
    private final boolean nfc;
    private final Step step;
    private final State zero, start;

    /** All but the step come from the manifest; `stateSize` is the sum of its widths. */
    public CharLstm(String[] vocabulary, int stateSize, int startToken, int unknownToken,
            int resetToken, boolean nfc, Step step) {
        this.vocabulary = vocabulary.clone();
        this.unknown = unknownToken;
        this.reset = resetToken;
        this.nfc = nfc;
        this.step = step;
        for (int token = 0; token < vocabulary.length; token++) tokenOf.put(vocabulary[token], token);
        zero = new State(vocabulary.length, stateSize);
        start = startToken == NONE ? zero : advance(zero, startToken);
    }

    /** The state before any text. */
    public State start() {
        return start;
    }

    /** The state after `text`. Give a letter and its accents in one call. */
    public State feed(State state, String text) {
        text = text.replace("\r\n", "\n").replace('\r', '\n');
        if (nfc) text = Normalizer.normalize(text, Normalizer.Form.NFC);
        for (int codePoint : text.codePoints().toArray()) {
            String character = new String(Character.toChars(codePoint));
            int token = tokenOf.getOrDefault(character, unknown);
            if (token == NONE) {
                throw new IllegalArgumentException(character + " is not in the vocabulary");
            }
            state = advance(state, token);
        }
        return state;
    }

    /** What follows; a temperature of 0 is greedy. A model of lines stops at the line's end. */
    public String sample(State state, int length, double temperature, Random random) {
        StringBuilder text = new StringBuilder();
        for (int count = 0; count < length; count++) {
            int best = 0;
            double top = Double.NEGATIVE_INFINITY;
            for (int token = 0; token < vocabulary.length; token++) {
                // The best score after Gumbel noise is a draw from the softmax.
                double noise = -Math.log(-Math.log(random.nextDouble()));
                double score = state.logits[token] + temperature * noise;
                if (token != unknown && score > top) {
                    best = token;
                    top = score;
                }
            }
            if (best == reset) break;
            text.append(vocabulary[best]);
            state = advance(state, best);
        }
        return text.toString();
    }

    private State advance(State state, int token) {
        State from = token == reset ? zero : state;
        State next = new State(vocabulary.length, from.h.length);
        step.run(token, from.h, from.c, next.logits, next.h, next.c);
        return next;
    }
}

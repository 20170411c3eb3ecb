import java.text.Normalizer;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;

/** Text and completions from an exported model, over any engine that can run one step. */
public final class CharLstm {
    /** Runs the file once: reads the token, h and c, and fills the other three arrays. */
    public interface Step {
        void run(int token, float[] h, float[] c, float[] logits, float[] hNext, float[] cNext);
    }

    /** The model's memory of a text. It never changes, and it keeps the states before it. */
    public static final class State {
        private State previous = this;
        private final float[] logProbs, h, c;

        private State(int characters, int size) {
            logProbs = new float[characters];
            h = new float[size];
            c = new float[size];
        }
    }

    public static final class Completion {
        public final String suffix;
        public final double logProbability;
        private final State from; // with `token`, the step that would continue it
        private final int token;

        private Completion(String suffix, double logProbability, State from, int token) {
            this.suffix = suffix;
            this.logProbability = logProbability;
            this.from = from;
            this.token = token;
        }
    }

    /** For a special token that the manifest gives as null. */
    public static final int NONE = -1;

    private static final int MAX_LENGTH = 24, BEAM = 12;

    private final String[] vocabulary;
    private final Map<String, Integer> tokenOf = new HashMap<>();
    private final List<Integer> letters = new ArrayList<>(), wordEnds = new ArrayList<>();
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
        for (int token = 0; token < vocabulary.length; token++) {
            tokenOf.put(vocabulary[token], token);
            boolean inWord = vocabulary[token].matches("[\\p{L}\\p{M}\\p{N}'\u2019]");
            if (token != unknown) (inWord ? letters : wordEnds).add(token);
        }
        zero = new State(vocabulary.length, stateSize);
        logSoftmax(zero.logProbs);
        start = startToken == NONE ? zero : advance(zero, startToken);
        start.previous = start;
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

    /** The state one character earlier. It costs no step. */
    public State backspace(State state) {
        return state.previous;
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
                double score = state.logProbs[token] + temperature * noise;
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

    /** The n likeliest ways for the word to end, best first, by beam search. */
    public List<Completion> complete(State state, int n) {
        List<Completion> found = new ArrayList<>(), live = new ArrayList<>();
        if (n > 0) extend(live, "", 0, state);
        for (int length = 1; !live.isEmpty(); length++) {
            List<Completion> beam = best(live, Math.max(BEAM, n));
            live = new ArrayList<>();
            for (Completion prefix : beam) {
                double score = prefix.logProbability, ending = 0;
                // Scores only fall, so a prefix that is below the n-th result cannot win.
                if (found.size() == n && score <= found.get(n - 1).logProbability) break;
                // Chinese marks no word's end, so an ideograph counts as a word.
                int last = vocabulary[prefix.token].codePointAt(0);
                if (length == MAX_LENGTH || Character.isIdeographic(last)) {
                    ending = 1;
                } else {
                    State next = advance(prefix.from, prefix.token);
                    for (int token : wordEnds) ending += Math.exp(next.logProbs[token]);
                    extend(live, prefix.suffix, score, next);
                }
                if (ending == 0) continue;
                found.add(new Completion(prefix.suffix, score + Math.log(ending), null, NONE));
                found = best(found, n);
            }
        }
        return found;
    }

    private void extend(List<Completion> live, String suffix, double score, State state) {
        for (int token : letters) {
            double longer = score + state.logProbs[token];
            live.add(new Completion(suffix + vocabulary[token], longer, state, token));
        }
    }

    private static List<Completion> best(List<Completion> all, int count) {
        all.sort(Comparator.comparingDouble(completion -> -completion.logProbability));
        return new ArrayList<>(all.subList(0, Math.min(count, all.size())));
    }

    private State advance(State state, int token) {
        State from = token == reset ? zero : state;
        State next = new State(vocabulary.length, from.h.length);
        step.run(token, from.h, from.c, next.logProbs, next.h, next.c);
        logSoftmax(next.logProbs);
        next.previous = state;
        return next;
    }

    private static void logSoftmax(float[] logits) {
        double top = Double.NEGATIVE_INFINITY, sum = 0;
        for (float logit : logits) top = Math.max(top, logit);
        for (float logit : logits) sum += Math.exp(logit - top);
        float shift = (float) (top + Math.log(sum));
        for (int token = 0; token < logits.length; token++) logits[token] -= shift;
    }
}

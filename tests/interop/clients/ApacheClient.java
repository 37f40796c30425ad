import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;

/**
 * `ApacheClient VERSION MODE URL` sends POSTs with Apache HttpClient 4 or 5, with its defaults.
 *
 * <p>In the mode `ask`, it does what deploy/asker.py does. In the mode `read`, it says that it is
 * ready, waits for a line, and prints the data of one answer. It fails if that does not end cleanly.
 */
public class ApacheClient {
    interface Poster {
        void post(String url, Consumer<String> onLine) throws IOException;
    }

    public static void main(String[] arguments) throws IOException {
        Poster poster = arguments[0].equals("4") ? version4() : version5();
        if (arguments[1].equals("ask")) {
            ask(poster, arguments[2]);
        } else {
            read(poster, arguments[2]);
        }
    }

    static Poster version4() {
        var client = org.apache.http.impl.client.HttpClients.createDefault();
        return (url, onLine) -> {
            var request = new org.apache.http.client.methods.HttpPost(url);
            request.setEntity(new org.apache.http.entity.StringEntity("question"));
            client.execute(request, response -> {
                int status = response.getStatusLine().getStatusCode();
                return readLines(status, response.getEntity().getContent(), onLine);
            });
        };
    }

    static Poster version5() {
        var client = org.apache.hc.client5.http.impl.classic.HttpClients.createDefault();
        return (url, onLine) -> {
            var request = new org.apache.hc.client5.http.classic.methods.HttpPost(url);
            request.setEntity(new org.apache.hc.core5.http.io.entity.StringEntity("question"));
            client.execute(request, response ->
                readLines(response.getCode(), response.getEntity().getContent(), onLine));
        };
    }

    static Void readLines(int status, InputStream body, Consumer<String> onLine) throws IOException {
        if (status != 200) {
            throw new IOException("status " + status);
        }
        var lines = new BufferedReader(new InputStreamReader(body));
        for (String line = lines.readLine(); line != null; line = lines.readLine()) {
            if (line.startsWith("data: ")) {
                onLine.accept(line);
            }
        }
        return null;
    }

    static void ask(Poster poster, String url) {
        List<String> last = null;
        while (true) {
            var answer = new ArrayList<String>();
            try {
                poster.post(url, answer::add);
            } catch (IOException error) {
                System.out.println("failed " + error);
                continue;
            }
            if (!answer.equals(last)) {
                System.out.println("answered " + String.join(" ", answer));
                last = answer;
            }
        }
    }

    static void read(Poster poster, String url) throws IOException {
        System.out.println("ready");
        if (System.in.read() >= 0) {
            poster.post(url, line -> System.out.println(line.substring("data: ".length())));
        }
    }
}

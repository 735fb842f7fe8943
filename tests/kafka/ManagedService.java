import java.nio.charset.StandardCharsets;
import java.util.*;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.*;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Makes a broker act like a managed service, as far as their documents say. A topic's prefix names the service. */
public class ManagedService implements CreateTopicPolicy {
    static final Map<String, Set<String>> EDITABLE = Map.of(
        "confluent", Set.of("cleanup.policy", "retention.ms", "retention.bytes", "delete.retention.ms", "segment.ms",
            "segment.bytes", "max.compaction.lag.ms", "max.message.bytes", "min.insync.replicas"),
        "msk", Set.of("cleanup.policy", "retention.ms", "retention.bytes", "compression.type", "max.message.bytes"),
        "hubs", Set.of("cleanup.policy", "retention.ms", "delete.retention.ms"));

    public void validate(RequestMetadata topic) {
        String service = topic.topic().split("\\.")[0];
        if (!EDITABLE.containsKey(service)) return;
        topic.configs().forEach((name, value) -> {
            boolean tooShort = Set.of("segment.ms", "max.compaction.lag.ms").contains(name) && Long.parseLong(value) < 14_400_000;
            boolean forEver = service.equals("hubs") && value.equals("-1");
            if (!EDITABLE.get(service).contains(name) || tooShort || forEver)
                throw new PolicyViolationException(name + " cannot be " + value);
        });
    }

    public void configure(Map<String, ?> settings) {}

    public void close() {}

    /** Takes a token that has the form of MSK's: a request to connect, signed with the tests' key. */
    public static class Iam implements AuthenticateCallbackHandler {
        record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
            implements OAuthBearerToken {}

        public void handle(Callback[] callbacks) {
            for (Callback callback : callbacks) {
                if (!(callback instanceof OAuthBearerValidatorCallback asked)) continue;
                String url = new String(Base64.getUrlDecoder().decode(asked.tokenValue()), StandardCharsets.UTF_8);
                if (url.matches("https://kafka.eu-west-1.amazonaws.com/.Action=kafka-cluster%3AConnect&.*Credential=TESTKEY.*Signature=.+"))
                    asked.token(new Token(asked.tokenValue(), Set.of(), System.currentTimeMillis() + 900_000, "admin", null));
                else asked.error("invalid_token", null, null);
            }
        }

        public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> entries) {}

        public void close() {}
    }
}

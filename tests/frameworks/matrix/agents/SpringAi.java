package stories;

import io.modelcontextprotocol.client.McpClient;
import io.modelcontextprotocol.client.transport.HttpClientStreamableHttpTransport;
import java.nio.file.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.function.Function;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.mcp.SyncMcpToolCallbackProvider;
import org.springframework.ai.tool.ToolCallback;
import org.springframework.ai.tool.function.FunctionToolCallback;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;

/** Plays the examples' own run and then the stories, with the example's properties. See driver.py. */
@EnableAutoConfiguration
public class SpringAi {
  static final int POLLS = 7;
  static final Map<String, Integer> polls = new ConcurrentHashMap<>();
  static final List<ToolCallback> TOOLS = List.of(
      tool("fetch_invoice", "id", id -> {
        if (id.equals("INV-404") || id.equals("INV-7")) throw new RuntimeException("the ledger has no page for invoice " + id);
        return Map.of("invoice", id, "total", 100 + 17 * Integer.parseInt(id.substring(4)), "currency", "EUR");
      }),
      tool("search_docs", "query", query ->
          "1. Billing overview: invoices are sent monthly.\n2. Payment methods: we accept cards and bank transfers."),
      tool("archive_invoice", "id", id -> "ok"),
      tool("export_status", "job", job -> {
        int done = Math.min(polls.merge(job, 1, Integer::sum), POLLS);
        return Map.of("state", done == POLLS ? "finished" : "running", "percent", 100 * done / POLLS);
      }));

  static ToolCallback tool(String name, String parameter, Function<String, Object> execute) {
    Function<Map<String, String>, Object> call = given -> execute.apply(given.get(parameter));
    var schema = "{\"type\": \"object\", \"properties\": {\"%s\": {\"type\": \"string\"}}}".formatted(parameter);
    return FunctionToolCallback.builder(name, call).description(name).inputType(Map.class).inputSchema(schema).build();
  }

  static String answer(ChatClient client, String ticket, String task, List<ToolCallback> tools, boolean stream) {
    var prompt = client.prompt(task).tools(tools.toArray()).advisors(each -> each.param("chat_memory_conversation_id", ticket));
    return stream ? String.join("", prompt.stream().content().collectList().block()) : prompt.call().content();
  }

  static String run(ChatClient client, JsonNode run) {
    var tools = TOOLS;
    if (!run.get("mcp").isNull()) {
      var transport = HttpClientStreamableHttpTransport.builder(run.get("mcp").asString()).build();
      var mcp = McpClient.sync(transport).requestTimeout(Duration.ofMinutes(5)).build();
      tools = SyncMcpToolCallbackProvider.syncToolCallbacks(List.of(mcp));
    }
    var ticket = run.get("ticket").asString();
    var helpers = tools;
    var all = new ArrayList<>(tools);
    all.add(tool("ask_helper", "request", request -> answer(client, ticket, request, helpers, false)));
    return answer(client, ticket, run.get("task").asString(), all, run.get("stream").asBoolean());
  }

  public static void main(String[] arguments) throws Exception {
    var json = new JsonMapper();
    var plan = json.readTree(arguments[0]);
    try (var context = SpringApplication.run(SpringAi.class,
        "--spring.config.location=" + plan.get("example").asString(),
        "--spring.main.web-application-type=none",
        "--spring.reactor.context-propagation=auto",
        "--spring.ai.openai.api-key=scripted",
        "--spring.ai.openai.base-url=" + System.getenv("OPENAI_BASE_URL"),
        "--spring.ai.openai.chat.model=gpt-4o-mini",
        "--management.otlp.metrics.export.enabled=false",
        "--logging.level.root=error")) {
      var client = context.getBean(ChatClient.Builder.class).build();
      System.out.println(answer(client, "ticket-42", "Find the invoices of customer C-1.", TOOLS, false));
      var threads = Executors.newCachedThreadPool();
      var running = new LinkedHashMap<String, CompletableFuture<String>>();
      for (var run : plan.get("runs")) {
        var ending = CompletableFuture.supplyAsync(() -> run(client, run), threads).exceptionally(Throwable::toString);
        running.put(run.get("ticket").asString(), ending);
      }
      var endings = new LinkedHashMap<String, String>();
      running.forEach((ticket, ending) -> endings.put(ticket, ending.join()));
      Files.writeString(Path.of(plan.get("endings").asString()), json.writeValueAsString(endings));
    }
    System.exit(0);
  }
}

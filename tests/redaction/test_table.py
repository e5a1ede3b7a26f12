"""A table of secrets and of look-alikes. Each is also tried inside a JSON string, once and twice over."""

import json

import pytest

from mcp_specproxy.redaction import REDACTED, Redactor, secrets_in

# In the tables, `§` stands for the secret.
BY_NAME = r"""
SECRET_KEY_BASE=§
DB_PASS=§
export STRIPE_KEY="§"
MYSQL_PWD=§ mysql shop
PGPASSWORD='§' psql
DB_PASSWORD_PROD=§
GITHUB_TOKEN_CI=§
APP_KEY=§
SESSION_SALT=§
.env:3:ENCRYPTION_KEY=§
      - POSTGRES_PASSWORD=§
  POSTGRES_PASSWORD: §
password: §
  client_secret: § # rotated
password = §
aws_secret_access_key = §
spring.datasource.password=§
//registry.example/:_authToken=§
ENV API_TOKEN §
{"apiKey": "§"}
{"db": {"pass": "§", "port": 5432}}
{'user': 'ann', 'password': '§'}
{"api_keys": ["other", "§"]}
{"credentials": {"login": "ann", "phrase": "§"}}
{"name": "X-Api-Key", "value": "§"}
- name: DB_PASS¶  value: §
private_key: |¶  first¶  §
<password>§</password>
<add key="DbPassword" value="§"/>
define('DB_PASSWORD', '§');
'secret' => '§',
password: str = "§"
settings.py:password = "§"
$env:API_KEY = "§"
config.secret_key_base = '§'
| password | § |
const apiToken = `§`;
token := "§"
os.environ["SMTP_PASS"] = "§"
os.getenv("JWT_SECRET", "§")
connect(host="db", password="§")
builder.setPassword("§")
requests.get(url, auth=("ann", "§"))
UID=sa;PWD=§;
Server=db;User Id=sa;Password=§;Encrypt=true
host=db user=ann password=§ dbname=shop
login failed for user=ann, password=§, from=web
**Password:** §
Authorization: Basic §
X-Auth-Token: §
Cookie: theme=dark; sid=§
https://shop.example/a?access_token=§&page=2
postgres://ann:§@db/shop
amqp://ann:a/§@b@queue
ann:§@tcp(db:3306)/shop
machine shop.example login ann password §
db.example:5432:shop:ann:§
ALTER USER ann WITH PASSWORD '§';
create role ann login encrypted password 'it''s §'
CREATE USER 'ann'@'%' IDENTIFIED WITH mysql_native_password BY '§'
ALTER USER ann IDENTIFIED BY §
SET PASSWORD FOR ann = '§'
UPDATE users SET password = crypt('§', gen_salt('bf'))
INSERT INTO users (name, password) VALUES ('ann', '§');
mysql -u root -p§ shop
mysqldump -p'§' shop
mysql -p"§"
mysqladmin -u root password §
["mysql", "-uroot", "-p§"]
sshpass -p § ssh ann@shop
docker login -u ann -p § registry.example
["docker", "login", "-p", "§"]
echo § | docker login --password-stdin
redis-cli -h cache -a § ping
redis-cli CONFIG SET requirepass §
sqlcmd -U sa -P "§"
curl -u ann:§ https://shop.example
curl -H "Authorization: Bearer §"
curl -H 'X-API-Key: §' https://shop.example
deploy --api-key=§
keytool -storepass §
openssl rsa -passin pass:§
aws configure set aws_secret_access_key §
htpasswd -bc users ann §
""".strip().split("\n")

# Put together here, so that no scanner takes this file for a leak.
BY_FORMAT = [
    "ghp_" + "a1B2" * 9,
    "sk-ant-" + "api03-Zx81q7Lm" * 3,
    "sk_" + "live_" + "a1B2" * 6,
    "AKIA" + "Q7LM" * 4,
    "SG." + "a1B2c3D4e5F" * 6,
    "shpat_" + "0a1b" * 8,
    "dop_v1_" + "0a1b" * 16,
    "lin_api_" + "a1B2" * 10,
    "pypi-AgEIcHlwaS5vcmc" + "a1B2" * 15,
    "https://hooks.slack" + ".com/services/T0123ABCD/B0123ABCD/" + "a1B2" * 6,
    "eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiJhbm4ifQ." + "a1B2" * 8,
    "$2b$12$" + "a1B2" * 13,
    "-----BEGIN RSA " + "PRIVATE KEY-----\nMIIEow\n-----END RSA PRIVATE KEY-----",
]

LOOK_ALIKES = r"""
token = lexer.next_token()
    self.token = token
    token = tokens[index]
password = request.form["password"]
password = form.password.data
user.password = hashed;
password = getpass("Password: ")
def login(user: str, password: str, token: Optional[str] = None):
    api_key: SecretStr | None = None
client = Client(api_key=api_key, password=db_password)
api_key=os.environ["API_KEY"]
API_KEY = settings.API_KEY
const token = await getToken();
const secret = process.env.JWT_SECRET;
  password: string;
  accessToken: response.accessToken,
token, err := scanner.Scan()
if password == confirmation:
if token != "": return
tokens = []
token_count = 31415926
    token: The token to look up.
SyntaxError: Unexpected token 'identifier'
max_tokens=100000
{"next_page_token": "CAoQAA91x2", "nextToken": "CAoQAA91x2", "input_tokens": 1200300}
{"key": "PROJ-1234", "issue_key": "PROJ-1234", "cacheKey": "a1b2c3d4e5f6"}
{"Key": "reports/2026/q1.csv"}
{"password": {"type": "string"}, "required": ["password", "email"]}
{"token_type": "bearer", "has_password": true, "secret": null}
{"author": "ann", "keyword": "lamps", "passenger": "Ann Lee", "tokenizer": "wordpiece"}
PASSWORD_MIN_LENGTH=12
TOKEN_URL=https://login.example/token
DB_PASSWORD_FILE=/run/secrets/db
SSH_KEY=~/.ssh/id_ed25519
PWD=/home/ann
LED_PIN=13
BYPASS_CACHE=always
DB_PASSWORD=${DB_PASSWORD}
DB_PASSWORD=$PASSWORD
token: ${{ secrets.GITHUB_TOKEN }}
API_KEY=<your key>
postgres://ann:${DB_PASS}@db/shop
https://shop.example:8080/a?q=lamp&key=name
git@git.example:shop/web.git
--- PASS: TestCheckout (0.01s)
CREATE TABLE users (id int PRIMARY KEY, password varchar(60) NOT NULL)
SELECT password FROM users WHERE id = 7
UPDATE users SET password = $1
pytest --maxfail 3 --keyword fast --page-token abc123def --no-password tests
mysql -u root -p shop
["mysql", "-p", "shop"]
mkdir -p build && docker run -p 8080:80 shop
from huggingface_hub import hf_hub_download_url_for
commit 9d625daa969e9431c0ffee0123456789abcdef01 in sourcegraph
""".strip().split("\n")


def spellings(text):
    once = json.dumps({"text": f"PORT=1\r\n{text}\r\nkept"}, ensure_ascii=False)
    return [f"{text}\nkept", once, json.dumps({"body": once}, ensure_ascii=False)]


@pytest.mark.parametrize("secret", ["made0up7value", "wintergreen"])
def test_a_secret_is_found_by_what_stands_beside_it(secret):
    texts = [text for line in BY_NAME for text in spellings(line.replace("§", secret).replace("¶", "\n"))]
    redacted = list(map(Redactor(), texts))
    assert [text for text in redacted if secret in text] == []
    assert [text for text in redacted if "kept" not in text] == []


@pytest.mark.parametrize(
    "password", ["p@ss&w0rd#x", "x(9kq!z", "a'b7;c,d", "7{z}q", "pässwört", "$ecret9", "1234", "/wPter5pa"]
)
@pytest.mark.parametrize("line", ["DB_PASS=§", "password: §", 'password = "§"', "run --password §"])
def test_a_password_may_have_any_character(line, password):
    assert Redactor()(line.replace("§", password)) == line.replace("§", REDACTED)


def test_a_passphrase_is_taken_out_to_the_end_of_its_line():
    assert Redactor()("password: correct horse battery\nport: 1") == f"password: {REDACTED}\nport: 1"


def test_a_long_value_is_taken_out_whole():
    assert Redactor()(f"SIGNING_KEY={'a1' * 3000}\nPORT=1") == f"SIGNING_KEY={REDACTED}\nPORT=1"


@pytest.mark.parametrize("secret", BY_FORMAT, ids=lambda secret: secret[:6])
def test_a_secret_is_found_by_its_format(secret):
    for around in ("§", "use (§), please"):
        expected = spellings(around.replace("§", REDACTED))
        assert list(map(Redactor(), spellings(around.replace("§", secret)))) == expected


def test_a_look_alike_is_left_as_it_is():
    texts = [text for line in LOOK_ALIKES for text in spellings(line)]
    assert [Redactor()(text) for text in texts if Redactor()(text) != text] == []


def test_redacting_again_changes_nothing():
    once = [Redactor()(text) for line in BY_NAME for text in spellings(line.replace("§", "made0up7value"))]
    assert [text for text in once if Redactor()(text) != text] == []


def test_a_variable_is_a_secret_by_its_name():
    secret = ["STRIPE_KEY", "DB_PASS", "PGPASSWORD", "GH_PAT", "npm_config__authToken", "SENTRY_DSN"]
    ordinary = ["PATH", "SSH_AUTH_SOCK", "KEYBOARD", "TOKEN_URL", "GIT_AUTHOR_NAME"]
    assert secrets_in({name: name for name in secret + ordinary}) == secret

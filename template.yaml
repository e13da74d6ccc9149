AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Headcount keeps the right number of workers on a job queue.

Metadata:
  AWS::CloudFormation::Interface:
    ParameterGroups:
      - Label: {default: What to scale}
        Parameters: [Queue, Group, Workers, TargetWait, Min, Max, Slots]
      - Label: {default: The rule}
        Parameters: [Rule, ItemsPerInstance, MaxWait, CountRunning, MaxAge, Algorithm, ResizeBy, CalmTime, Sample,
                     Regexp, Steps, Cooldown, Ratios, Length, JobTime, SpareCap]
      - Label: {default: Launching and releasing}
        Parameters: [Release, IdleTime, GracePeriod, BootTime, BootDeadline, RoundToZones, UnreadableFloor, Schedule]
      - Label: {default: Watching}
        Parameters: [PoolName, AlarmTopic, AlarmWait, AuditQueue, HourlyPrice, Dashboard, LogRetentionDays]
      - Label: {default: Many pools or other back ends}
        Parameters: [ConfigFile, ResourcePrefix, AllowSecrets, AllowEcs, AllowSpotFleet]
      - Label: {default: The functions}
        Parameters: [DryRun, Interval, Architecture, MemorySize, Subnets, SecurityGroups]

# An empty value means the default that its description gives. No example has a space, where SAM would cut it.
Parameters:
  Queue:
    Type: String
    Default: ""
    Description: >-
      Required, unless ConfigFile is set. The SQS queue's URL, ARN or name. Separate several with commas and no spaces.
    MaxLength: 2000
    AllowedPattern: '^[^@]*$'
    ConstraintDescription: must be at most 2000 characters of SQS URLs, ARNs or names, with no credentials
  Group:
    Type: String
    Default: ""
    Description: Required, unless ConfigFile is set. The Auto Scaling group's name.
    AllowedPattern: '^([^\s:*?]([^:*?]{0,253}[^\s:*?])?)?$'
    ConstraintDescription: must be the name of an Auto Scaling group, not its ARN
  TargetWait:
    Type: String
    Default: ""
    Description: Start 95% of jobs within this time, as in 2m, with the fewest idle workers. It selects the wait-target rule.
    AllowedPattern: '^(\s*[0-9][0-9.,a-zA-Z ]*[a-zA-Z]\s*)?$'
    ConstraintDescription: must be a duration with its unit, as in 90s, 2m or 1h30m
  Workers:
    Type: String
    Default: ""
    Description: >-
      Required, unless ConfigFile is set. How the scaler knows that a worker may go. agent, if it runs under
      headcount-agent; graceful, if it finishes its jobs on the stop signal;
      unknown, if it leaves a job in the queue until it is done, which stock Celery does not;
      interruptible, if a job may be cut off; self-protecting, if it sets its own scale-in protection.
    AllowedValues: ["", agent, graceful, unknown, interruptible, self-protecting]
  Min:
    Type: Number
    Default: 1
    Description: The fewest workers. 0 is allowed.
    MinValue: 0
    MaxValue: 10000
  Max:
    Type: Number
    Default: 20
    Description: The most workers. The group's own limits also bind.
    MinValue: 0
    MaxValue: 10000
  Slots:
    Type: Number
    Default: 1
    Description: The jobs that one worker runs at once.
    MinValue: 1
    MaxValue: 10000

  Rule:
    Type: String
    Default: queue-size
    Description: How many workers the pool wants. Leave it as it is if you set TargetWait.
    AllowedValues: [queue-size, item-age, steps, ratios, add-remove, wait-target]
  ItemsPerInstance:
    Type: String
    Default: ""
    Description: For queue-size. The waiting jobs for each worker (default 10).
    AllowedPattern: '^[0-9]{0,10}$'
    ConstraintDescription: must be a whole number
  MaxWait:
    Type: String
    Default: ""
    Description: >-
      For queue-size. Jobs that have waited this long with no slot free get workers of their own (default 5m, or off).
    AllowedPattern: '^(off|\s*[0-9][0-9.,a-zA-Z ]*[a-zA-Z]\s*)?$'
    ConstraintDescription: must be off, or a duration with its unit, as in 90s, 2m or 1h30m
  CountRunning:
    Type: String
    Default: "false"
    Description: For queue-size. Divide the waiting plus the running jobs, as KEDA does.
    AllowedValues: ["true", "false"]
  MaxAge:
    Type: String
    Default: ""
    Description: For item-age, which requires it. Add workers when jobs have waited this long, as in 30s.
    AllowedPattern: '^(\s*[0-9][0-9.,a-zA-Z ]*[a-zA-Z]\s*)?$'
    ConstraintDescription: must be a duration with its unit, as in 90s, 2m or 1h30m
  Algorithm:
    Type: String
    Default: ""
    Description: For item-age. Take the mean (avg_10, the default) or the oldest (max_10) of the sampled messages.
    AllowedValues: ["", avg_10, max_10]
  ResizeBy:
    Type: String
    Default: ""
    Description: For item-age. The workers to add at a time (default 1).
    AllowedPattern: '^[0-9]{0,10}$'
    ConstraintDescription: must be a whole number
  CalmTime:
    Type: String
    Default: ""
    Description: For item-age. How long the size holds after a change (default 5m).
    AllowedPattern: '^(\s*[0-9][0-9.,a-zA-Z ]*[a-zA-Z]\s*)?$'
    ConstraintDescription: must be a duration with its unit, as in 90s, 2m or 1h30m
  Sample:
    Type: String
    Default: "false"
    Description: >-
      For item-age. Receive up to 10 messages to read their ages. Never done on a FIFO queue or one with a redrive
      policy.
    AllowedValues: ["true", "false"]
  Regexp:
    Type: String
    Default: ""
    Description: >-
      For item-age. Its first group captures the job's timestamp in a sampled message. Write a space as \s. It implies
      Sample.
    MaxLength: 1000
  Steps:
    Type: String
    Default: ""
    Description: For steps. From so many waiting jobs, add so many workers (default 1=1,10=10).
    AllowedPattern: '^[0-9_{}:=, ]*$'
    ConstraintDescription: must be pairs of whole numbers, as in 1=1,10=10
  Cooldown:
    Type: String
    Default: ""
    Description: For steps. The time between two steps (default 1m).
    AllowedPattern: '^(\s*[0-9][0-9.,a-zA-Z ]*[a-zA-Z]\s*)?$'
    ConstraintDescription: must be a duration with its unit, as in 90s, 2m or 1h30m
  Ratios:
    Type: String
    Default: ""
    Description: For ratios. From so many waiting plus running jobs, run so many workers (default 1=1,10=2,30=5).
    AllowedPattern: '^[0-9_{}:=, ]*$'
    ConstraintDescription: must be pairs of whole numbers, as in 1=1,10=10
  Length:
    Type: String
    Default: ""
    Description: For add-remove, which requires it. The number of waiting jobs to hold.
    AllowedPattern: '^[0-9]{0,10}$'
    ConstraintDescription: must be a whole number
  JobTime:
    Type: String
    Default: ""
    Description: For wait-target. A first guess of the mean job time, until it has been measured.
    AllowedPattern: '^(\s*[0-9][0-9.,a-zA-Z ]*[a-zA-Z]\s*)?$'
    ConstraintDescription: must be a duration with its unit, as in 90s, 2m or 1h30m
  SpareCap:
    Type: String
    Default: ""
    Description: >-
      For wait-target. The most time that spare workers may stand idle, as a multiple of the time that jobs run
      (default 5).
    AllowedPattern: '^([0-9]*[.]?[0-9]+)?$'
    ConstraintDescription: must be a number such as 2.5

  Release:
    Type: String
    Default: ""
    Description: >-
      When a surplus worker may go. minute-55 of each hour since its launch (the default); when-idle; or auto, by how
      each instance is billed (the default under wait-target).
    AllowedValues: ["", minute-55, when-idle, auto]
  IdleTime:
    Type: String
    Default: ""
    Description: How long a surplus must last under when-idle (default 5m).
    AllowedPattern: '^(\s*[0-9][0-9.,a-zA-Z ]*[a-zA-Z]\s*)?$'
    ConstraintDescription: must be a duration with its unit, as in 90s, 2m or 1h30m
  GracePeriod:
    Type: String
    Default: ""
    Description: For graceful workers. How long one has for its jobs once its instance is terminated (default 30s).
    AllowedPattern: '^(\s*[0-9][0-9.,a-zA-Z ]*[a-zA-Z]\s*)?$'
    ConstraintDescription: must be a duration with its unit, as in 90s, 2m or 1h30m
  BootTime:
    Type: String
    Default: ""
    Description: A first guess of the time from a launch to the first job (default 90s).
    AllowedPattern: '^(\s*[0-9][0-9.,a-zA-Z ]*[a-zA-Z]\s*)?$'
    ConstraintDescription: must be a duration with its unit, as in 90s, 2m or 1h30m
  BootDeadline:
    Type: String
    Default: ""
    Description: A worker that is not up this long after its launch stops counting, and is replaced (default 15m).
    AllowedPattern: '^(\s*[0-9][0-9.,a-zA-Z ]*[a-zA-Z]\s*)?$'
    ConstraintDescription: must be a duration with its unit, as in 90s, 2m or 1h30m
  RoundToZones:
    Type: String
    Default: "false"
    Description: Round scale-out up to a multiple of the group's zone count.
    AllowedValues: ["true", "false"]
  UnreadableFloor:
    Type: String
    Default: ""
    Description: The fewest workers while the queue cannot be read (default none, so the size holds).
    AllowedPattern: '^[0-9]{0,10}$'
    ConstraintDescription: must be a whole number
  Schedule:
    Type: String
    Default: ""
    Description: >-
      Another min and max for some hours of the week, in TOML, as in
      {time_zone='Europe/London',periods=[{days=['mon-fri'],start='9:00',end='17:00',min=5}]}
    MaxLength: 2000

  PoolName:
    Type: String
    Default: ""
    Description: The pool's name in metrics and logs, and the one that its agents are given (default the stack's name).
    AllowedPattern: '^[A-Za-z0-9_.-]{0,128}$'
    ConstraintDescription: must be at most 128 letters, digits, hyphens, underscores or dots
  AlarmTopic:
    Type: String
    Default: ""
    Description: The ARN of an SNS topic that is told of alarms (default none).
    AllowedPattern: '^(arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:[A-Za-z0-9_-]+)?$'
    ConstraintDescription: must be the ARN of a standard SNS topic
  AlarmWait:
    Type: String
    Default: ""
    Description: Alarm when jobs have waited this long (default twice TargetWait or MaxAge, otherwise 15m).
    AllowedPattern: '^(\s*[0-9][0-9.,a-zA-Z ]*[a-zA-Z]\s*)?$'
    ConstraintDescription: must be a duration with its unit, as in 90s, 2m or 1h30m
  AuditQueue:
    Type: String
    Default: ""
    Description: The URL, ARN or name of an SQS queue that is sent one JSON entry for every action (default none).
    MaxLength: 250
    AllowedPattern: '^[^@]*$'
    ConstraintDescription: must be an SQS queue's URL, ARN or name, with no credentials
  HourlyPrice:
    Type: String
    Default: ""
    Description: What a worker costs an hour, as in 0.17, to show idle time as money.
    AllowedPattern: '^([0-9]*[.]?[0-9]+)?$'
    ConstraintDescription: must be a number such as 0.17
  Dashboard:
    Type: String
    Default: "true"
    Description: Create a CloudWatch dashboard. AWS charges $3 a month for each one beyond the first three.
    AllowedValues: ["true", "false"]
  LogRetentionDays:
    Type: Number
    Default: 30
    Description: How long the functions' logs are kept.
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 180, 365, 731, 1827, 3653]

  ConfigFile:
    Type: String
    Default: ""
    Description: >-
      A TOML file of pools, as ssm:NAME or s3://BUCKET/KEY, in place of one pool's parameters. The stack may use
      whatever is tagged headcount:stack with this stack's name, and whatever ResourcePrefix matches.
    AllowedPattern: '^(ssm:[A-Za-z0-9_./-]+|s3://[a-z0-9.-]+/[^*?]+)?$'
    ConstraintDescription: must be ssm:NAME or s3://BUCKET/KEY
  ResourcePrefix:
    Type: String
    Default: ""
    Description: >-
      With ConfigFile. The stack may use the queues, groups, ECS clusters and secrets whose names start with this.
    AllowedPattern: '^[A-Za-z0-9_.-]{0,80}$'
    ConstraintDescription: must be the start of a name, with no wildcard
  AllowSecrets:
    Type: String
    Default: "false"
    Description: With ConfigFile. Let the functions read the secrets that it names, in SSM or Secrets Manager.
    AllowedValues: ["true", "false"]
  AllowEcs:
    Type: String
    Default: "false"
    Description: With ConfigFile. Let the functions steer ECS services.
    AllowedValues: ["true", "false"]
  AllowSpotFleet:
    Type: String
    Default: "false"
    Description: With ConfigFile. Let the functions steer Spot Fleets that have the tag, as must their instances.
    AllowedValues: ["true", "false"]

  DryRun:
    Type: String
    Default: "false"
    Description: Decide, log and publish metrics, but change no fleet.
    AllowedValues: ["true", "false"]
  Interval:
    Type: String
    Default: ""
    Description: How often the scaler looks, at most 1m (default 1m, or 10s under wait-target).
    AllowedPattern: '^(\s*[0-9][0-9.,a-zA-Z ]*[a-zA-Z]\s*)?$'
    ConstraintDescription: must be a duration with its unit, as in 90s, 2m or 1h30m
  Architecture:
    Type: String
    Default: x86_64
    Description: The functions' processor. Give the same value to sam build.
    AllowedValues: [x86_64, arm64]
  MemorySize:
    Type: Number
    Default: 128
    Description: The functions' memory in MB, which also buys CPU. Raise it for hundreds of pools.
    MinValue: 128
    MaxValue: 10240
  Subnets:
    Type: String
    Default: ""
    Description: >-
      Subnets for the functions, separated by commas, to reach private servers. They need a route to AWS, such as a NAT
      gateway (default none).
    AllowedPattern: '^(subnet-[0-9a-f]+(,subnet-[0-9a-f]+)*)?$'
    ConstraintDescription: must be subnet ids separated by commas, with no spaces
  SecurityGroups:
    Type: String
    Default: ""
    Description: With Subnets, which requires it. The functions' security groups, separated by commas.
    AllowedPattern: '^(sg-[0-9a-f]+(,sg-[0-9a-f]+)*)?$'
    ConstraintDescription: must be security group ids separated by commas, with no spaces

Conditions:
  OnePool: !Equals [!Ref ConfigFile, ""]
  ManyPools: !Not [!Condition OnePool]
  Live: !Equals [!Ref DryRun, "false"]
  SteersOneGroup: !And [!Not [!Equals [!Ref Group, ""]], !Condition Live]
  SteersByTag: !And [!Condition ManyPools, !Condition Live]
  HasPrefix: !Not [!Equals [!Ref ResourcePrefix, ""]]
  SteersByPrefix: !And [!Condition HasPrefix, !Condition Live]
  SteersByName: !Or [!Condition SteersOneGroup, !Condition SteersByPrefix]
  MayHaveAgents: !Or [!Condition ManyPools, !Equals [!Ref Workers, agent]]
  MayReadCpu: !Or [!Condition ManyPools, !Equals [!Ref Workers, unknown], !Equals [!Ref Workers, graceful]]
  MayPickVictims: !Not [!Equals [!Ref Workers, self-protecting]]
  Samples: !And [!Condition Live, !Or [!Equals [!Ref Sample, "true"], !Not [!Equals [!Ref Regexp, ""]]]]
  Audits: !And [!Condition Live, !Not [!Equals [!Ref AuditQueue, ""]]]
  ReadsSecrets: !Equals [!Ref AllowSecrets, "true"]
  HasEcs: !Equals [!Ref AllowEcs, "true"]
  HasSpotFleets: !Equals [!Ref AllowSpotFleet, "true"]
  HasTasksByTag: !And [!Condition HasEcs, !Condition ManyPools]
  HasTasksByPrefix: !And [!Condition HasEcs, !Condition HasPrefix]
  HasTopic: !Not [!Equals [!Ref AlarmTopic, ""]]
  HasDashboard: !Equals [!Ref Dashboard, "true"]
  HasSubnets: !And [!Not [!Equals [!Ref Subnets, ""]], !Not [!Equals [!Ref SecurityGroups, ""]]]
  InGovCloud: !Equals [!Ref AWS::Partition, aws-us-gov]
  InChina: !Equals [!Ref AWS::Partition, aws-cn]

# These refuse a deploy before anything is made.
Rules:
  WorkersIsNeverGuessed:
    RuleCondition: !Equals [!Ref ConfigFile, ""]
    Assertions:
      - Assert: !Not [!Equals [!Ref Workers, ""]]
        AssertDescription: >-
          Workers is not set, and a guess could end a running job; give Workers=agent if they run under headcount-agent;
          or Workers=graceful if they finish their jobs on the stop signal;
          or Workers=unknown if they leave a job in its queue until it is done, which stock Celery does not; or
          Workers=interruptible if a job may be cut off; or Workers=self-protecting if each sets its own scale-in
          protection while it has a job
  SubnetsNeedSecurityGroups:
    RuleCondition: !Not [!Equals [!Ref Subnets, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref SecurityGroups, ""]]
        AssertDescription: Subnets is set and SecurityGroups is empty; name a security group for the functions

Globals:
  Function:
    Runtime: provided.al2023
    Handler: bootstrap
    Architectures: [!Ref Architecture]
    MemorySize: !Ref MemorySize
    VpcConfig: !If
      - HasSubnets
      - {SubnetIds: !Split [",", !Ref Subnets], SecurityGroupIds: !Split [",", !Ref SecurityGroups]}
      - !Ref AWS::NoValue
    # The pools' settings are not here but in the table, where they are put only once they have passed every check.
    Environment:
      Variables:
        HEADCOUNT_STACK_NAME: !Ref AWS::StackName
        HEADCOUNT_STACK_ID: !Ref AWS::StackId
        HEADCOUNT_TABLE: !Ref StateTable
        HEADCOUNT_DASHBOARD: !Ref Dashboard

Resources:
  # ---- State and functions

  StateTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      TableName: !Sub ${AWS::StackName}-state
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{AttributeName: pk, AttributeType: S}]
      KeySchema: [{AttributeName: pk, KeyType: HASH}]
      TimeToLiveSpecification: {AttributeName: expires, Enabled: true}

  PublisherLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /headcount/${AWS::StackName}/publisher
      RetentionInDays: !Ref LogRetentionDays

  ScalerLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /headcount/${AWS::StackName}/scaler
      RetentionInDays: !Ref LogRetentionDays

  PublisherFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: rust-cargolambda}
    Properties:
      Description: Publishes the queues' metrics, and feeds the alarm whose step policy grows the group.
      CodeUri: functions/publisher
      Role: !GetAtt PublisherRole.Arn
      Timeout: 58
      LoggingConfig: {LogGroup: !Ref PublisherLogs}
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}

  ScalerFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: rust-cargolambda}
    Properties:
      Description: Sizes the fleets, protects their workers and releases them.
      CodeUri: functions/scaler
      Role: !GetAtt ScalerRole.Arn
      # It plans its ticks by this, so that one run has ended when the next begins.
      Timeout: 58
      LoggingConfig: {LogGroup: !Ref ScalerLogs}
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}

  # The scaler's code again, with time to wait for a lease or for a new permission to spread.
  SetupFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: rust-cargolambda}
    Properties:
      Description: Checks the settings and adopts the fleets on deploy, and hands them back on delete.
      CodeUri: functions/scaler
      Role: !GetAtt ScalerRole.Arn
      Timeout: 300
      LoggingConfig: {LogGroup: !Ref ScalerLogs}

  # ---- Deploying: check the settings, grant what they need, start the schedule, and adopt the fleets

  Settings:
    Type: Custom::HeadcountSettings
    Properties:
      ServiceToken: !GetAtt SetupFunction.Arn
      # A change of these has the function called. If it can no longer start or answer, the update rolls back.
      Functions: !Sub ${Architecture} ${Subnets} ${SecurityGroups}
      ServiceTimeout: 90
      Parameters:
        Queue: !Ref Queue
        Group: !Ref Group
        TargetWait: !Ref TargetWait
        Workers: !Ref Workers
        Min: !Ref Min
        Max: !Ref Max
        Slots: !Ref Slots
        Rule: !Ref Rule
        ItemsPerInstance: !Ref ItemsPerInstance
        MaxWait: !Ref MaxWait
        CountRunning: !Ref CountRunning
        MaxAge: !Ref MaxAge
        Algorithm: !Ref Algorithm
        ResizeBy: !Ref ResizeBy
        CalmTime: !Ref CalmTime
        Sample: !Ref Sample
        Regexp: !Ref Regexp
        Steps: !Ref Steps
        Cooldown: !Ref Cooldown
        Ratios: !Ref Ratios
        Length: !Ref Length
        JobTime: !Ref JobTime
        SpareCap: !Ref SpareCap
        Release: !Ref Release
        IdleTime: !Ref IdleTime
        GracePeriod: !Ref GracePeriod
        BootTime: !Ref BootTime
        BootDeadline: !Ref BootDeadline
        RoundToZones: !Ref RoundToZones
        UnreadableFloor: !Ref UnreadableFloor
        Schedule: !Ref Schedule
        PoolName: !Ref PoolName
        AlarmWait: !Ref AlarmWait
        AuditQueue: !Ref AuditQueue
        HourlyPrice: !Ref HourlyPrice
        ConfigFile: !Ref ConfigFile
        ResourcePrefix: !Ref ResourcePrefix
        AllowSecrets: !Ref AllowSecrets
        AllowEcs: !Ref AllowEcs
        AllowSpotFleet: !Ref AllowSpotFleet
        DryRun: !Ref DryRun
        Interval: !Ref Interval

  # The functions steer nothing before this is made or once its deletion has begun. The schedule outlives it, so that
  # the scaler goes on holding a busy worker after the deletion has given up waiting.
  Adoption:
    Type: Custom::HeadcountAdoption
    DependsOn: [ReadPolicy, SteerPolicy, ScheduleRunsPublisher, ScheduleRunsScaler]
    Properties:
      ServiceToken: !GetAtt SetupFunction.Arn
      ServiceTimeout: 600
      Source: !GetAtt Settings.Source
      Network: !If [HasSubnets, !Sub "${Subnets} ${SecurityGroups}", ""]

  EveryMinute:
    Type: AWS::Events::Rule
    DependsOn: [ReadPolicy, SteerPolicy]
    Properties:
      Description: !Sub Runs the publisher and the scaler of ${AWS::StackName}.
      ScheduleExpression: rate(1 minute)
      Targets:
        - Id: publisher
          Arn: !GetAtt PublisherFunction.Arn
          RetryPolicy: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
        - Id: scaler
          Arn: !GetAtt ScalerFunction.Arn
          RetryPolicy: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}

  ScheduleRunsPublisher:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref PublisherFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt EveryMinute.Arn

  ScheduleRunsScaler:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref ScalerFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt EveryMinute.Arn

  AlarmWakesScaler:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref ScalerFunction
      Principal: lambda.alarms.cloudwatch.amazonaws.com
      SourceArn: !GetAtt ScalerDeadAlarm.Arn

  # ---- Permissions

  PublisherRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}]
      ManagedPolicyArns: !If
        - HasSubnets
        - [!Sub "arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole"]
        - !Ref AWS::NoValue
      Policies:
        - PolicyName: log
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt PublisherLogs.Arn

  ScalerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}]
      ManagedPolicyArns: !If
        - HasSubnets
        - [!Sub "arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole"]
        - !Ref AWS::NoValue
      Policies:
        - PolicyName: log
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt ScalerLogs.Arn

  ReadPolicy:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: read
      Roles: [!Ref PublisherRole, !Ref ScalerRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: State
            Effect: Allow
            Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:UpdateItem]
            Resource: !GetAtt StateTable.Arn
          - Sid: Publish
            Effect: Allow
            Action: cloudwatch:PutMetricData
            Resource: "*"
            Condition: {StringEquals: {cloudwatch:namespace: Headcount}}
          # IAM cannot limit these to a resource.
          - Sid: Describe
            Effect: Allow
            Action:
              - autoscaling:DescribeAutoScalingGroups
              - autoscaling:DescribeInstanceRefreshes
              - autoscaling:DescribeScalingActivities
              - cloudwatch:GetMetricStatistics
              - ec2:DescribeInstances
              - !If [MayHaveAgents, autoscaling:DescribeLifecycleHooks, !Ref AWS::NoValue]
              - !If [HasEcs, ecs:ListTasks, !Ref AWS::NoValue]
              - !If [HasSpotFleets, ec2:DescribeSpotFleetInstances, !Ref AWS::NoValue]
              - !If [HasSpotFleets, ec2:DescribeSpotFleetRequestHistory, !Ref AWS::NoValue]
              - !If [HasSpotFleets, ec2:DescribeSpotFleetRequests, !Ref AWS::NoValue]
            Resource: "*"
          - !If
            - OnePool
            - Sid: CountJobs
              Effect: Allow
              Action:
                - sqs:GetQueueAttributes
                - sqs:GetQueueUrl
              Resource: !Split [",", !GetAtt Settings.QueueArns]
            - !Ref AWS::NoValue
          - !If
            - ManyPools
            - Sid: ReadByTag
              Effect: Allow
              Action:
                - sqs:GetQueueAttributes
                - sqs:GetQueueUrl
                - !If [ReadsSecrets, secretsmanager:GetSecretValue, !Ref AWS::NoValue]
                - !If [ReadsSecrets, ssm:GetParameter, !Ref AWS::NoValue]
                - !If [HasEcs, ecs:DescribeServices, !Ref AWS::NoValue]
                - !If [HasEcs, ecs:DescribeTasks, !Ref AWS::NoValue]
                - !If [HasEcs, ecs:GetTaskProtection, !Ref AWS::NoValue]
              Resource: "*"
              Condition: {StringEquals: {"aws:ResourceTag/headcount:stack": !Ref AWS::StackName}}
            - !Ref AWS::NoValue
          - !If
            - HasPrefix
            - Sid: ReadByPrefix
              Effect: Allow
              Action:
                - sqs:GetQueueAttributes
                - sqs:GetQueueUrl
                - !If [ReadsSecrets, secretsmanager:GetSecretValue, !Ref AWS::NoValue]
                - !If [ReadsSecrets, ssm:GetParameter, !Ref AWS::NoValue]
                - !If [HasEcs, ecs:DescribeServices, !Ref AWS::NoValue]
                - !If [HasEcs, ecs:DescribeTasks, !Ref AWS::NoValue]
                - !If [HasEcs, ecs:GetTaskProtection, !Ref AWS::NoValue]
              Resource:
                - !Sub arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:${ResourcePrefix}*
                - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${ResourcePrefix}*
                - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/${ResourcePrefix}*
                - !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:service/${ResourcePrefix}*
                - !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:task/${ResourcePrefix}*
            - !Ref AWS::NoValue

  SteerPolicy:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: steer
      Roles: [!Ref ScalerRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Forget
            Effect: Allow
            Action: dynamodb:DeleteItem
            Resource: !GetAtt StateTable.Arn
          # For the Warnings output. IAM cannot limit these to a resource.
          - Sid: Inspect
            Effect: Allow
            Action: [autoscaling:DescribePolicies, autoscaling:DescribeScheduledActions]
            Resource: "*"
          # By the owner tag, as a fleet must still be handed back after the parameters have stopped naming it.
          - Sid: HandBack
            Effect: Allow
            Action:
              - autoscaling:CompleteLifecycleAction
              - autoscaling:DeleteLifecycleHook
              - autoscaling:DeleteTags
              - autoscaling:RecordLifecycleActionHeartbeat
              - autoscaling:ResumeProcesses
              - autoscaling:SetInstanceProtection
              - autoscaling:UpdateAutoScalingGroup
              - !If [HasEcs, ecs:UntagResource, !Ref AWS::NoValue]
              - !If [HasSpotFleets, ec2:DeleteTags, !Ref AWS::NoValue]
            Resource: "*"
            Condition: {StringEquals: {"aws:ResourceTag/headcount:owner": !Ref AWS::StackId}}
          # Tasks bear no owner tag, and turning DryRun on must lift their protection.
          - !If
            - HasTasksByTag
            - Sid: ProtectTasksByTag
              Effect: Allow
              Action: ecs:UpdateTaskProtection
              Resource: "*"
              Condition: {StringEquals: {"aws:ResourceTag/headcount:stack": !Ref AWS::StackName}}
            - !Ref AWS::NoValue
          - !If
            - HasTasksByPrefix
            - Sid: ProtectTasksByPrefix
              Effect: Allow
              Action: ecs:UpdateTaskProtection
              Resource: !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:task/${ResourcePrefix}*
            - !Ref AWS::NoValue
          - !If
            - SteersByName
            - Sid: SteerByName
              Effect: Allow
              Action:
                - autoscaling:CreateOrUpdateTags
                - autoscaling:SetDesiredCapacity
                - autoscaling:SuspendProcesses
                - !If [MayPickVictims, autoscaling:SetInstanceProtection, !Ref AWS::NoValue]
                - !If [MayPickVictims, autoscaling:TerminateInstanceInAutoScalingGroup, !Ref AWS::NoValue]
                - !If [MayPickVictims, autoscaling:UpdateAutoScalingGroup, !Ref AWS::NoValue]
                - !If [MayHaveAgents, autoscaling:CompleteLifecycleAction, !Ref AWS::NoValue]
                - !If [MayHaveAgents, autoscaling:PutLifecycleHook, !Ref AWS::NoValue]
                - !If [MayHaveAgents, autoscaling:RecordLifecycleActionHeartbeat, !Ref AWS::NoValue]
              Resource: !Sub
                - arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/${Name}
                - Name: !If [OnePool, !Ref Group, !Sub "${ResourcePrefix}*"]
            - !Ref AWS::NoValue
          - !If
            - SteersByTag
            - Sid: SteerByTag
              Effect: Allow
              Action:
                - autoscaling:CompleteLifecycleAction
                - autoscaling:CreateOrUpdateTags
                - autoscaling:PutLifecycleHook
                - autoscaling:RecordLifecycleActionHeartbeat
                - autoscaling:SetDesiredCapacity
                - autoscaling:SetInstanceProtection
                - autoscaling:SuspendProcesses
                - autoscaling:TerminateInstanceInAutoScalingGroup
                - autoscaling:UpdateAutoScalingGroup
                - sqs:ReceiveMessage
                - sqs:SendMessage
                - !If [HasEcs, ecs:StopTask, !Ref AWS::NoValue]
                - !If [HasEcs, ecs:TagResource, !Ref AWS::NoValue]
                - !If [HasEcs, ecs:UpdateService, !Ref AWS::NoValue]
                - !If [HasSpotFleets, ec2:CreateTags, !Ref AWS::NoValue]
                - !If [HasSpotFleets, ec2:ModifySpotFleetRequest, !Ref AWS::NoValue]
                - !If [HasSpotFleets, ec2:TerminateInstances, !Ref AWS::NoValue]
              Resource: "*"
              Condition: {StringEquals: {"aws:ResourceTag/headcount:stack": !Ref AWS::StackName}}
            - !Ref AWS::NoValue
          - !If
            - SteersByPrefix
            - Sid: UseByPrefix
              Effect: Allow
              Action:
                - sqs:ReceiveMessage
                - sqs:SendMessage
                - !If [HasEcs, ecs:StopTask, !Ref AWS::NoValue]
                - !If [HasEcs, ecs:TagResource, !Ref AWS::NoValue]
                - !If [HasEcs, ecs:UpdateService, !Ref AWS::NoValue]
              Resource:
                - !Sub arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:${ResourcePrefix}*
                - !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:service/${ResourcePrefix}*
                - !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:task/${ResourcePrefix}*
            - !Ref AWS::NoValue
          - !If
            - MayReadCpu
            - Sid: ReadCpu
              Effect: Allow
              Action: cloudwatch:GetMetricData
              Resource: "*"
            - !Ref AWS::NoValue
          - !If
            - Samples
            - Sid: Sample
              Effect: Allow
              Action: sqs:ReceiveMessage
              Resource: !Split [",", !GetAtt Settings.QueueArns]
            - !Ref AWS::NoValue
          - !If
            - Audits
            - Sid: Audit
              Effect: Allow
              Action:
                - sqs:GetQueueUrl
                - sqs:SendMessage
              Resource: !GetAtt Settings.AuditQueueArn
            - !Ref AWS::NoValue
          - !If
            - ManyPools
            - Sid: ReadConfigFile
              Effect: Allow
              Action:
                - s3:GetObject
                - ssm:GetParameter
              Resource: !GetAtt Settings.ConfigFileArn
            - !Ref AWS::NoValue

  # ---- Growth by step policy: the steps rule, and the backstop for a dead scaler

  # The metric is the answer itself, so one ladder serves any table. Bounds are offsets from the threshold of 1.
  GrowPolicy:
    Type: AWS::AutoScaling::ScalingPolicy
    Condition: SteersOneGroup
    DependsOn: Adoption
    Properties:
      AutoScalingGroupName: !Ref Group
      PolicyType: StepScaling
      AdjustmentType: ChangeInCapacity
      MetricAggregationType: Maximum
      # The metric allows for booting workers already. A long warm-up would swallow the next minute's step.
      EstimatedInstanceWarmup: 10
      StepAdjustments:
        - {MetricIntervalLowerBound: 0, MetricIntervalUpperBound: 1, ScalingAdjustment: 1}
        - {MetricIntervalLowerBound: 1, MetricIntervalUpperBound: 2, ScalingAdjustment: 2}
        - {MetricIntervalLowerBound: 2, MetricIntervalUpperBound: 3, ScalingAdjustment: 3}
        - {MetricIntervalLowerBound: 3, MetricIntervalUpperBound: 4, ScalingAdjustment: 4}
        - {MetricIntervalLowerBound: 4, MetricIntervalUpperBound: 5, ScalingAdjustment: 5}
        - {MetricIntervalLowerBound: 5, MetricIntervalUpperBound: 6, ScalingAdjustment: 6}
        - {MetricIntervalLowerBound: 6, MetricIntervalUpperBound: 7, ScalingAdjustment: 7}
        - {MetricIntervalLowerBound: 7, MetricIntervalUpperBound: 8, ScalingAdjustment: 8}
        - {MetricIntervalLowerBound: 8, MetricIntervalUpperBound: 9, ScalingAdjustment: 9}
        - {MetricIntervalLowerBound: 9, MetricIntervalUpperBound: 10, ScalingAdjustment: 10}
        - {MetricIntervalLowerBound: 10, MetricIntervalUpperBound: 11, ScalingAdjustment: 11}
        - {MetricIntervalLowerBound: 11, MetricIntervalUpperBound: 14, ScalingAdjustment: 12}
        - {MetricIntervalLowerBound: 14, MetricIntervalUpperBound: 19, ScalingAdjustment: 15}
        - {MetricIntervalLowerBound: 19, MetricIntervalUpperBound: 24, ScalingAdjustment: 20}
        - {MetricIntervalLowerBound: 24, MetricIntervalUpperBound: 29, ScalingAdjustment: 25}
        - {MetricIntervalLowerBound: 29, MetricIntervalUpperBound: 49, ScalingAdjustment: 30}
        - {MetricIntervalLowerBound: 49, MetricIntervalUpperBound: 99, ScalingAdjustment: 50}
        - {MetricIntervalLowerBound: 99, MetricIntervalUpperBound: 199, ScalingAdjustment: 100}
        - {MetricIntervalLowerBound: 199, MetricIntervalUpperBound: 499, ScalingAdjustment: 200}
        - {MetricIntervalLowerBound: 499, ScalingAdjustment: 500}

  GrowAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: SteersOneGroup
    Properties:
      AlarmName: !Sub ${AWS::StackName}-grow
      AlarmDescription: Not a fault. While this is in alarm, the step policy adds workers.
      Namespace: Headcount
      MetricName: WorkersToAdd
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}, {Name: Pool, Value: !GetAtt Settings.PoolName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: [!Ref GrowPolicy]

  # ---- Alarms for people. With ConfigFile they watch the worst pool, whose figure has no Pool dimension.

  # This and the next take no data for a fault, so they let a new stack's first minutes pass.
  ScalerDeadAlarm:
    Type: AWS::CloudWatch::Alarm
    DependsOn: Adoption
    Properties:
      AlarmName: !Sub ${AWS::StackName}-scaler-dead
      AlarmDescription: !Sub >-
        For five minutes the scaler has not run, or could not read or change a pool. See the log group ${ScalerLogs}.
      Namespace: Headcount
      MetricName: Heartbeat
      Dimensions:
        - {Name: Stack, Value: !Ref AWS::StackName}
        - !If [OnePool, {Name: Pool, Value: !GetAtt Settings.PoolName}, !Ref AWS::NoValue]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 5
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      WarmUpConfiguration: {WarmUpPeriodDurationInMinutes: 10}
      AlarmActions: [!GetAtt ScalerFunction.Arn, !If [HasTopic, !Ref AlarmTopic, !Ref AWS::NoValue]]

  PublisherSilentAlarm:
    Type: AWS::CloudWatch::Alarm
    DependsOn: Adoption
    Properties:
      AlarmName: !Sub ${AWS::StackName}-publisher-silent
      AlarmDescription: !Sub >-
        For five minutes the publisher has not run, or could not read a queue. See the log group ${PublisherLogs}.
      Namespace: Headcount
      MetricName: JobsWaiting
      Dimensions:
        - {Name: Stack, Value: !Ref AWS::StackName}
        - !If [OnePool, {Name: Pool, Value: !GetAtt Settings.PoolName}, !Ref AWS::NoValue]
      Statistic: SampleCount
      Period: 60
      EvaluationPeriods: 5
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      WarmUpConfiguration: {WarmUpPeriodDurationInMinutes: 10}
      AlarmActions: !If [HasTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  LongWaitAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-jobs-wait-too-long
      AlarmDescription: !Sub >-
        Jobs have waited longer than AlarmWait. `headcount status --stack ${AWS::StackName}` says why.
      Namespace: Headcount
      MetricName: WaitAge
      Dimensions:
        - {Name: Stack, Value: !Ref AWS::StackName}
        - !If [OnePool, {Name: Pool, Value: !GetAtt Settings.PoolName}, !Ref AWS::NoValue]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: !GetAtt Settings.AlarmWaitSeconds
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  AtMaxAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-held-at-max
      AlarmDescription: !Sub >-
        For 15 minutes a pool has wanted more workers than its max allows. `headcount status --stack ${AWS::StackName}`
        says which limit binds.
      Namespace: Headcount
      MetricName: AtMax
      Dimensions:
        - {Name: Stack, Value: !Ref AWS::StackName}
        - !If [OnePool, {Name: Pool, Value: !GetAtt Settings.PoolName}, !Ref AWS::NoValue]
      Statistic: SampleCount
      Period: 60
      EvaluationPeriods: 15
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  StuckSurplusAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-surplus-not-released
      AlarmDescription: !Sub >-
        Surplus workers have outlived two chances of release. `headcount status --stack ${AWS::StackName}` names the
        ways out.
      Namespace: Headcount
      MetricName: StuckSurplus
      Dimensions:
        - {Name: Stack, Value: !Ref AWS::StackName}
        - !If [OnePool, {Name: Pool, Value: !GetAtt Settings.PoolName}, !Ref AWS::NoValue]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 5
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  # Such a worker is soon replaced. One that happens once is no fault of the pool's, and one that keeps happening is.
  NotWorkingAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-workers-not-working
      AlarmDescription: !Sub >-
        In three minutes of the last hour a pool had workers that never came up or that cannot work.
        `headcount explain --stack ${AWS::StackName}` gives the cause.
      Namespace: Headcount
      MetricName: WorkersNotWorking
      Dimensions:
        - {Name: Stack, Value: !Ref AWS::StackName}
        - !If [OnePool, {Name: Pool, Value: !GetAtt Settings.PoolName}, !Ref AWS::NoValue]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 60
      DatapointsToAlarm: 3
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  BrokenConfigAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: ManyPools
    Properties:
      AlarmName: !Sub ${AWS::StackName}-config-broken
      AlarmDescription: !Sub >-
        ${ConfigFile} cannot be used, so the last good configuration is in force; or a removed pool could not be handed
        back. See the log group ${ScalerLogs}.
      Namespace: Headcount
      MetricName: ConfigError
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  # ---- The dashboard finds its pools by search, so it follows ConfigFile with no redeploy

  Overview:
    Type: AWS::CloudWatch::Dashboard
    Condition: HasDashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {
          "start": "-PT3H",
          "periodOverride": "inherit",
          "widgets": [
            {"type": "alarm", "x": 0, "y": 0, "width": 24, "height": 2, "properties": {
              "title": "Is anything wrong?",
              "alarms": ["${ScalerDeadAlarm.Arn}", "${PublisherSilentAlarm.Arn}", "${LongWaitAlarm.Arn}",
                         "${AtMaxAlarm.Arn}", "${StuckSurplusAlarm.Arn}", "${NotWorkingAlarm.Arn}"]}},
            {"type": "metric", "x": 0, "y": 2, "width": 8, "height": 6, "properties": {
              "title": "Are jobs waiting too long? (seconds)", "region": "${AWS::Region}", "view": "timeSeries",
              "annotations": {"horizontal": [{"label": "alarm", "value": ${Settings.AlarmWaitSeconds}}]},
              "metrics": [
                [{"id": "e1", "label": "${!PROP('Dim.Pool')} age", "expression":
                  "SEARCH('{Headcount,Pool,Stack} Stack=\"${AWS::StackName}\" MetricName=\"WaitAge\"', 'Maximum', 60)"}],
                [{"id": "e2", "label": "${!PROP('Dim.Pool')} p95 wait", "expression":
                  "SEARCH('{Headcount,Pool,Stack} Stack=\"${AWS::StackName}\" MetricName=\"WaitP95\"', 'Maximum', 60)"}]]}},
            {"type": "metric", "x": 8, "y": 2, "width": 8, "height": 6, "properties": {
              "title": "What is idle capacity costing? (each hour)", "region": "${AWS::Region}", "view": "timeSeries",
              "metrics": [
                [{"id": "e1", "label": "${!PROP('Dim.Pool')} idle worker-hours", "expression":
                  "SEARCH('{Headcount,Pool,Stack} Stack=\"${AWS::StackName}\" MetricName=\"IdleWorkerHours\"', 'Sum', 3600)"}],
                [{"id": "e2", "label": "${!PROP('Dim.Pool')} cost at the hourly price", "expression":
                  "SEARCH('{Headcount,Pool,Stack} Stack=\"${AWS::StackName}\" MetricName=\"IdleCost\"', 'Sum', 3600)"}]]}},
            {"type": "metric", "x": 16, "y": 2, "width": 8, "height": 6, "properties": {
              "title": "How big is the fleet?", "region": "${AWS::Region}", "view": "timeSeries",
              "metrics": [
                [{"id": "e1", "label": "${!PROP('Dim.Pool')} workers", "expression":
                  "SEARCH('{Headcount,Pool,Stack} Stack=\"${AWS::StackName}\" MetricName=\"Workers\"', 'Maximum', 60)"}],
                [{"id": "e2", "label": "${!PROP('Dim.Pool')} wanted", "expression":
                  "SEARCH('{Headcount,Pool,Stack} Stack=\"${AWS::StackName}\" MetricName=\"WorkersWanted\"', 'Maximum', 60)"}],
                [{"id": "e3", "label": "${!PROP('Dim.Pool')} surplus", "expression":
                  "SEARCH('{Headcount,Pool,Stack} Stack=\"${AWS::StackName}\" MetricName=\"Surplus\"', 'Maximum', 60)"}],
                [{"id": "e4", "label": "${!PROP('Dim.Pool')} released", "expression":
                  "SEARCH('{Headcount,Pool,Stack} Stack=\"${AWS::StackName}\" MetricName=\"Released\"', 'Sum', 60)"}],
                [{"id": "e5", "label": "${!PROP('Dim.Pool')} not working", "expression":
                  "SEARCH('{Headcount,Pool,Stack} Stack=\"${AWS::StackName}\" MetricName=\"WorkersNotWorking\"', 'Maximum', 60)"}]]}},
            {"type": "log", "x": 0, "y": 8, "width": 24, "height": 6, "properties": {
              "title": "Why is the fleet this size?", "region": "${AWS::Region}", "view": "table",
              "query": "SOURCE '${ScalerLogs}' | filter ispresent(reason) | fields @timestamp, pool, workers, wanted, action, reason | sort @timestamp desc | dedup pool, action, reason | limit 100"}},
            {"type": "metric", "x": 0, "y": 14, "width": 8, "height": 6, "properties": {
              "title": "Jobs", "region": "${AWS::Region}", "view": "timeSeries",
              "metrics": [
                [{"id": "e1", "label": "${!PROP('Dim.Pool')} waiting", "expression":
                  "SEARCH('{Headcount,Pool,Stack} Stack=\"${AWS::StackName}\" MetricName=\"JobsWaiting\"', 'Maximum', 60)"}],
                [{"id": "e2", "label": "${!PROP('Dim.Pool')} running", "expression":
                  "SEARCH('{Headcount,Pool,Stack} Stack=\"${AWS::StackName}\" MetricName=\"JobsRunning\"', 'Maximum', 60)"}],
                [{"id": "e3", "label": "${!PROP('Dim.Pool')} delayed", "expression":
                  "SEARCH('{Headcount,Pool,Stack} Stack=\"${AWS::StackName}\" MetricName=\"JobsDelayed\"', 'Maximum', 60)"}],
                [{"id": "e4", "label": "${!PROP('Dim.Pool')} held back", "expression":
                  "SEARCH('{Headcount,Pool,Stack} Stack=\"${AWS::StackName}\" MetricName=\"JobsHeld\"', 'Maximum', 60)"}]]}},
            {"type": "metric", "x": 8, "y": 14, "width": 8, "height": 6, "properties": {
              "title": "Waiting jobs for each worker", "region": "${AWS::Region}", "view": "timeSeries",
              "metrics": [
                [{"id": "e1", "label": "${!PROP('Dim.Pool')} backlog", "expression":
                  "SEARCH('{Headcount,Pool,Stack} Stack=\"${AWS::StackName}\" MetricName=\"BacklogPerWorker\"', 'Maximum', 60)"}]]}},
            {"type": "metric", "x": 16, "y": 14, "width": 8, "height": 6, "properties": {
              "title": "Is the wait target met?", "region": "${AWS::Region}", "view": "timeSeries",
              "metrics": [
                [{"id": "e1", "label": "${!PROP('Dim.Pool')} share on target", "expression":
                  "SEARCH('{Headcount,Pool,Stack} Stack=\"${AWS::StackName}\" MetricName=\"OnTargetShare\"', 'Minimum', 60)"}],
                [{"id": "e2", "label": "${!PROP('Dim.Pool')} unreachable", "expression":
                  "SEARCH('{Headcount,Pool,Stack} Stack=\"${AWS::StackName}\" MetricName=\"TargetUnreachable\"', 'Maximum', 60)"}]]}}
          ]
        }

Outputs:
  StateTable:
    Description: The table of leases, memory and agents' reports. Give its name to the workers' agents.
    Value: !Ref StateTable
  ScalerFunction:
    Description: The function that sizes the fleets.
    Value: !Ref ScalerFunction
  Warnings:
    Description: What the deploy found that will work against the pools, such as another scaling policy on a group.
    Value: !GetAtt Adoption.Warnings
  DashboardUrl:
    Condition: HasDashboard
    Description: Where to watch the pools.
    Value: !Sub
      - https://${Console}/cloudwatch/home?region=${AWS::Region}#dashboards/dashboard/${Overview}
      - Console: !If
          - InGovCloud
          - console.amazonaws-us-gov.com
          - !If [InChina, console.amazonaws.cn, console.aws.amazon.com]
